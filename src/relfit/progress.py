"""Progress reports for long tasks. Nothing is shown unless a display is installed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]


def _silent(description: str, total: float | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda amount: None)


_display: ContextVar[Display] = ContextVar("display", default=_silent)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Open a task. It yields a function, safe in any thread, that adds to the amount done."""
    return _display.get()(description, total)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    """Send the tasks opened inside this block to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
