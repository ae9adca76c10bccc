"""Loops that relfit writes as it runs: compiled once, and kept in the user's cache folder."""

import hashlib
import os
import sys
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path

from relfit import store
from relfit.errors import StoreError


@cache
def compiled(source: str, reorders: bool = False) -> Callable[..., None]:
    """Only a sum over elements may reorder. The rest must round as NumPy does, or draws differ."""
    import numba

    from relfit.kernels.jit import NO_ALLOC, checksum

    digest = hashlib.sha256(f"{source}{reorders}{checksum('tensor')}".encode()).hexdigest()
    name = f"relfit_loop_{digest[:24]}"
    path = _kept_on_disk(name, source)
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, str(path or name), "exec"), vars(module))
    fastmath = {"reassoc", "contract"} if reorders else False
    jit = numba.njit(cache=path is not None, nogil=True, fastmath=fastmath, **NO_ALLOC)
    loop: Callable[..., None] = jit(module.loop)
    return loop


def _kept_on_disk(name: str, source: str) -> Path | None:
    """Numba keeps machine code only for a function that has a file."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "relfit"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = folder / f"{name}.py"
        if not path.exists():
            with store.replacing(path) as file:
                file.write(source.encode())
    except (OSError, RuntimeError, StoreError):
        return None
    return path if os.access(folder, os.W_OK) else None
