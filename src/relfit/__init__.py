"""relfit fits models where the tables are."""

import importlib
from typing import TYPE_CHECKING, Any

from relfit.errors import Error, FitWarning

if TYPE_CHECKING:
    from relfit.data import read

# Imported on first use, so that `import relfit` and `relfit --help` start at once.
_HOMES = {
    "read": "relfit.data",
}

__all__ = ["Error", "FitWarning", "read"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'relfit' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
