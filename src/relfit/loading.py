"""Open a saved model of any kind."""

from relfit import store
from relfit.errors import StoreError
from relfit.regression import LambdaPath, Model

_KINDS: dict[str, type[Model] | type[LambdaPath]] = {"glm": Model, "glmnet": LambdaPath}


def load(path: store.FilePath) -> Model | LambdaPath:
    """The model that `save` wrote to `path`. Loading runs no code from the file."""
    record = store.load(path)
    with store.damage_reported(path):
        if record.kind not in _KINDS:
            raise StoreError(
                f"{path} holds a {record.kind!r} model, which needs a newer relfit. Upgrade relfit."
            )
        return _KINDS[record.kind]._from_record(record)
