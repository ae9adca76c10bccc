"""Opens a saved model of any kind."""

from typing import TYPE_CHECKING, Any

from relfit import store
from relfit.errors import FitError, StoreError
from relfit.registry import KINDS, ModelKind
from relfit.store.journal import Journal, entries_after

if TYPE_CHECKING:
    from relfit.recommend import Recommender
    from relfit.regression import LambdaPath, Regression


def load(path: store.FilePath) -> "Regression[Any] | LambdaPath | Recommender":
    """The model that `save` wrote to `path`. Loading runs no code from the file.

    A recommender that is served, or whose server was killed, also has the changes in its journal.
    """
    if kind_of(path).task == "recommender":
        return load_recommender(path)
    model: Regression[Any] | LambdaPath = load_checkpoint(path)
    return model


def load_regression(path: store.FilePath, lambda_: float | None) -> "Regression[Any]":
    """A saved regression, or the one at `lambda_` on a saved path."""
    kind = kind_of(path)
    if kind.task != "regression":
        raise FitError(f"{path} holds a recommender. Ask it with: relfit recommend top")
    if lambda_ is not None and not kind.is_path:
        raise FitError(f"--lambda chooses from a glmnet path, but {path} is a single model")
    saved = load_checkpoint(path)
    model: Regression[Any] = saved.model(lambda_) if kind.is_path else saved
    return model


def load_recommender(path: store.FilePath) -> "Recommender":
    """A saved recommender, which has then applied the changes in its journal."""
    from relfit.recommend.changes import replay

    if kind_of(path).task != "recommender":
        raise StoreError(f"{path} holds a regression, not a recommender")
    # The journal first: a server replaces it only after the checkpoint, so no event falls between.
    journal = Journal(store.journal_of(path))
    entries = journal.read()
    model: Recommender = load_checkpoint(path)
    with store.damage_reported(journal.path):
        for entry in entries_after(entries, model.stats()["position"]) or ():
            replay(model, entry)
    return model


def load_checkpoint(path: store.FilePath) -> Any:
    """The model in the file itself, without any journal."""
    record = store.load(path)
    with store.damage_reported(path):
        kind = _named(record.kind, path)
        return kind.member(kind.class_name)._from_record(record)


def kind_of(path: store.FilePath) -> ModelKind:
    return _named(store.kind(path), path)


def _named(name: str, path: store.FilePath) -> ModelKind:
    if name not in KINDS:
        raise StoreError(
            f"{path} holds a {name!r} model, which needs a newer relfit. Upgrade relfit."
        )
    return KINDS[name]
