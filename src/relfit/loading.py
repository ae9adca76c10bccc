"""Open a saved model of any kind."""

import importlib
from typing import TYPE_CHECKING

from relfit import store
from relfit.errors import StoreError

if TYPE_CHECKING:
    from relfit.recommend import Recommender
    from relfit.regression import LambdaPath, Model

# By name, so that opening one kind does not import the others.
_KINDS = {
    "glm": ("relfit.regression", "Model"),
    "glmnet": ("relfit.regression", "LambdaPath"),
    "recommender": ("relfit.recommend", "Recommender"),
}


def load(path: store.FilePath) -> "Model | LambdaPath | Recommender":
    """The model that `save` wrote to `path`. Loading runs no code from the file."""
    record = store.load(path)
    with store.damage_reported(path):
        if record.kind not in _KINDS:
            raise StoreError(
                f"{path} holds a {record.kind!r} model, which needs a newer relfit. Upgrade relfit."
            )
        module, name = _KINDS[record.kind]
        kind = getattr(importlib.import_module(module), name)
        model: Model | LambdaPath | Recommender = kind._from_record(record)
        return model
