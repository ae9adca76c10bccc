"""The processor that code is compiled for. Numba's settings choose it for every compiler."""

import os


def chosen_target() -> tuple[str | None, str | None]:
    """LLVM's name of a processor, and its features. Either is None if it is this machine's.

    This reads the settings as Numba does, without the second that importing it takes.
    """
    name = os.environ.get("NUMBA_CPU_NAME")
    is_generic = str(name).lower() == "generic"
    return name, os.environ.get("NUMBA_CPU_FEATURES", "" if is_generic else None)
