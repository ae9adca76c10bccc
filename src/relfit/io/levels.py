"""The levels of a categorical column, in their order."""

import importlib.util
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from relfit.collation import collated
from relfit.io.conversion import as_text


def declared_levels(field: pa.Field, dictionaries: Iterable[pa.Array]) -> list[str]:
    """The levels of a categorical, from its field and the dictionaries of its batches."""
    polars_type = _polars_type(field)
    if polars_type is not None and polars_type.base_type().__name__ == "Enum":
        return list(polars_type.categories)
    levels: dict[str | None, None] = {}
    previous = None
    for dictionary in dictionaries:
        if previous is None or not dictionary.equals(previous):
            levels.update(dict.fromkeys(as_text(dictionary).to_pylist()))
        previous = dictionary
    found = [level for level in levels if level is not None]
    # The dictionary of a Polars Categorical only tells what the process met first.
    return found if polars_type is None else collated(found)


def _polars_type(field: pa.Field) -> Any:
    """The Enum or Categorical that Polars exported as this field, if it did."""
    if not field.metadata or not pa.types.is_dictionary(field.type):
        return None
    if importlib.util.find_spec("polars") is None:
        return None
    import polars

    schema = polars.Schema(pa.schema([field]))
    # Polars takes any dictionary for a Categorical. Its own comes back with the same metadata.
    exported = schema.to_arrow().field(0).metadata or {}
    return schema[field.name] if exported.keys() & field.metadata.keys() else None
