"""Run one call for R, and hand back its errors and warnings as data."""

import ctypes
import os
import pkgutil
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from relfit import collation, progress
from relfit.errors import Error, FitWarning
from relfit.r.hints import with_r_hints
from relfit.r.vectors import to_r

_SECONDS_BETWEEN_LINES = 3


def run(
    target: Any,
    name: str,
    arguments: list[Any],
    options: dict[str, Any] | None,
    order: Callable[[list[str]], list[int]],
    show_progress: bool,
) -> dict[str, Any]:
    """Call a method of `target` or, without one, a function named as "module:function".

    `order` is R's, so that levels sort in the user's locale. The result has `warnings`, and one of
    `value`, `error` with its `class`, and `interrupted`.
    """

    def in_order(texts: list[str]) -> list[str]:
        return [texts[i - 1] for i in order(texts)]

    with (
        warnings.catch_warnings(record=True) as caught,
        collation.levels_sorted_by(in_order),
        progress.shown_on(_progress_lines) if show_progress else nullcontext(),
    ):
        warnings.simplefilter("always", FitWarning)
        try:
            function = pkgutil.resolve_name(name) if target is None else getattr(target, name)
            with _interrupts_to_python():
                outcome = {"value": to_r(function(*arguments, **options or {}))}
        except KeyboardInterrupt:
            outcome = {"interrupted": True}
        except Error as error:
            outcome = {"error": with_r_hints(error), "class": type(error).__name__}
        except Exception as error:
            outcome = {"error": f"{error} ({type(error).__name__})", "class": "Error"}
    texts = [with_r_hints(w.message) for w in caught if w.category is FitWarning]
    return outcome | {"warnings": texts}


@contextmanager
def _interrupts_to_python() -> Iterator[None]:
    """R would handle Ctrl-C by a jump over Python's frames, which can crash the process."""
    get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)
    set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    in_c = get_handler(("PyOS_getsig", ctypes.pythonapi))(signal.SIGINT)
    in_python = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, in_python or signal.default_int_handler)
        set_handler(("PyOS_setsig", ctypes.pythonapi))(signal.SIGINT, in_c)


@contextmanager
def _progress_lines(description: str, total: float | None) -> Iterator[progress.Advance]:
    """A line every few seconds. It bypasses R's console, which only R's own thread may use."""
    done, started, finished = [0.0], time.monotonic(), threading.Event()

    def advance(amount: float) -> None:
        done[0] += amount

    def report() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            share = f"{done[0] / total:.0%}" if total else f"{done[0]:,.0f}"
            os.write(2, f"{description}: {share} ({time.monotonic() - started:.0f} s)\n".encode())

    threading.Thread(target=report, daemon=True).start()
    try:
        yield advance
    finally:
        finished.set()
