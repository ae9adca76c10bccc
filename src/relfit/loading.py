"""Open a saved model of any kind."""

import importlib
from typing import TYPE_CHECKING

from relfit import store
from relfit.errors import StoreError
from relfit.journal import Journal, entries_after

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
    """The model that `save` wrote to `path`. Loading runs no code from the file.

    A recommender that is served, or whose server was killed, also has the events of its journal.
    """
    if store.kind(path) != "recommender":
        return load_checkpoint(path)
    from relfit.recommend import Recommender

    # The journal first: a server replaces it only after the checkpoint, so no event falls between.
    journal = Journal.beside(path)
    entries, model = journal.read(), load_checkpoint(path)
    if isinstance(model, Recommender):
        with store.damage_reported(journal.path):
            for entry in entries_after(entries, model.stats()["position"]) or ():
                model.learn_many(entry["events"], position=entry["position"])
    return model


def load_checkpoint(path: store.FilePath) -> "Model | LambdaPath | Recommender":
    """The model in the file itself."""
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
