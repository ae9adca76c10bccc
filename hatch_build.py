"""Builds with Hatchling, and puts kernels compiled for this machine into a wheel.

An editable install has none, and nor has a wheel built with RELFIT_BUILD_KERNELS=0.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from hatchling import build
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent


def _wants_kernels():
    return os.environ.get("RELFIT_BUILD_KERNELS") != "0"


def get_requires_for_build_wheel(config_settings=None):
    """Hatchling's own setting for this would slow an editable install too."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    to_compile = project["dependencies"] if _wants_kernels() else []
    return [*build.get_requires_for_build_wheel(config_settings), *to_compile]


def __getattr__(name):
    return getattr(build, name)


class KernelsHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        if version == "editable" or not _wants_kernels():
            return
        # pip shows the build's environment to Python through PYTHONPATH.
        path = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
        settings = {"PYTHONPATH": path, "NUMBA_CACHE_DIR": self._scratch.name}
        command = [sys.executable, "-m", "relfit", "compile"]
        if subprocess.run(command, env=os.environ | settings, cwd=self._scratch.name).returncode:
            self.app.display_warning("Kernels that are missing will be compiled on first use.")
        if (kernels := Path(self._scratch.name, "relfit", "kernels")).is_dir():
            build_data["force_include"][str(kernels)] = "relfit/kernels/built"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
