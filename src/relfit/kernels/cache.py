"""Compiled kernels on disk: those built with the wheel, and those compiled since.

Numba's own cache goes by a source file's path and time, which installing changes, and overlooks the
files that a kernel calls into. Here a file's name is a digest of all that its code depends on, so
code for another processor, source or version of Numba is never found, and the kernel is compiled.
"""

import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize, sigutils

from relfit import system
from relfit.errors import StoreError

BUILT = Path(__file__).with_name("built")
"""Where a wheel has the kernels that were compiled with it."""

# For each package. Several are in use where environments share a home.
_FOLDERS_KEPT = 6


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """A function's machine code, in a file for each signature. `package` has its source."""

    def __init__(self, function: Callable[..., Any], package: str, options: dict[str, Any]):
        self._function, self._package, self._folder = function, package, _folder_name(package)
        self._options = sorted((k, sorted(v) if type(v) is set else v) for k, v in options.items())

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        types, name = _argument_types(signature), self._file_name(signature, context.codegen())
        for root in filter(None, [BUILT, user_folder()]):
            try:
                saved_types, saved = pickle.loads(zlib.decompress((root / name).read_bytes()))
            except (OSError, zlib.error):  # Missing or damaged: zlib has a checksum.
                continue
            if saved_types == types:
                with suppress(OSError):
                    os.utime((root / name).parent)
                return compiler.CompileResult._rebuild(context, *saved)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Dynamic globals are addresses in this process.
        if (root := user_folder()) is None or compiled.library.has_dynamic_globals:
            return
        path = root / self._file_name(signature, compiled.codegen)
        saved = serialize.dumps((_argument_types(signature), compiled._reduce()))
        with suppress(OSError):  # As in a read-only container, where each process compiles.
            if not path.parent.exists():
                root.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.parent.mkdir(exist_ok=True)
                _remove_least_used(root, self._package)
            _write_whole(path, zlib.compress(saved, 1))

    def _file_name(self, signature: Any, codegen: Any) -> Path:
        function, config = self._function, numba.config
        cells = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        kernel = function.__module__, function.__qualname__, function.__code__.co_firstlineno, cells
        settings = self._options, config.OPT, config.BOUNDSCHECK, config.USING_SVML
        # The magic tuple is the operating system, the processor's model and its features.
        digest = _digest(kernel, _argument_types(signature), settings, codegen.magic_tuple())
        return Path(self._folder, f"{function.__name__.strip('<_>')}-{digest}")


def user_folder() -> Path | None:
    """Where kernels are kept as they are compiled. None for a user without a home."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folder = Path(chosen) if chosen else system.cache_folder()
    return folder and folder / "relfit" / "kernels"


def refuse_read_only() -> None:
    """Raise if the kernels that are compiled now could not be kept."""
    with suppress(OSError):
        if root := user_folder():
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
            return
    raise StoreError(
        f"cannot keep kernels in {user_folder() or 'a home folder'}. Set NUMBA_CACHE_DIR to a "
        "folder that can be written, here and wherever relfit runs."
    )


@cache
def _folder_name(package: str) -> str:
    """It changes with the package's source, with this package's, and with the compiler."""
    here = Path(__file__).parent
    paths = [*here.glob("*.py"), *(here.parent / package).rglob("*.py")]
    sources = sorted(zlib.crc32(path.read_bytes()) for path in paths)
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
    return f"{package}-{_digest(sources, python, numba.__version__, llvmlite.__version__)}"


def _argument_types(signature: Any) -> tuple[Any, ...]:
    return tuple(sigutils.normalize_signature(signature)[0])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _write_whole(path: Path, content: bytes) -> None:
    """Another process may be reading the same kernel, or writing it."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        Path(folder, "new").write_bytes(content)
        Path(folder, "new").replace(path)


def _remove_least_used(root: Path, package: str) -> None:
    folders = sorted(root.glob(f"{package}-*"), key=lambda folder: folder.stat().st_mtime)
    for folder in folders[:-_FOLDERS_KEPT]:
        shutil.rmtree(folder, ignore_errors=True)
