"""Lets pip build warmset. The Makefile does the compiling; pyproject.toml has the rest."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import setuptools
from setuptools.command.build_ext import build_ext

PROGRAMS = ["warmsetd", "warmset"]


def require_recent_setuptools():
    # Ubuntu 22.04's own pip builds with the system's setuptools, whatever pyproject.toml asks for.
    # That one cannot read [project], and would install a package named UNKNOWN.
    if int(setuptools.__version__.partition(".")[0]) < 77:
        sys.exit(
            f"warmset: the build needs setuptools 77 or later, but got {setuptools.__version__}.\n"
            "Install into a virtual environment, or first run: python3 -m pip install --upgrade pip"
        )


def require_system_packages():
    if sys.platform != "linux":
        sys.exit("warmset runs only on Linux.")
    check = subprocess.run(["bash", "tools/setup", "--check", "build"], capture_output=True)
    if check.returncode:
        sys.exit(check.stderr.decode())
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        sys.exit(
            f"warmset: Python.h is missing.\nOn Debian or Ubuntu: sudo apt-get install {package}"
        )


class BuildWithMake(build_ext):
    def run(self):
        import numpy

        require_system_packages()
        extension = Path(self.get_ext_fullpath("warmset._native"))
        (extension.parent / "bin").mkdir(parents=True, exist_ok=True)
        # A fresh folder, since objects left in build/ may belong to another Python.
        with tempfile.TemporaryDirectory() as out:
            built = {f"{out}/bin/{name}": extension.parent / "bin" / name for name in PROGRAMS}
            built[f"{out}/python/warmset/_native.so"] = extension
            includes = (
                f"-isystem '{sysconfig.get_path('include')}' -isystem '{numpy.get_include()}'"
            )
            command = [
                *["make", "-s", f"-j{len(os.sched_getaffinity(0))}", f"OUT={out}", "WERROR="],
                *[f"VENV={sys.prefix}", f"PYTHON_INCLUDES={includes}", *built],
            ]
            subprocess.run(
                command, env={"CFLAGS": "-O2", **os.environ, "MAKEFLAGS": ""}, check=True
            )
            for source, target in built.items():
                self.copy_file(source, str(target), preserve_times=False)


require_recent_setuptools()
setuptools.setup(
    ext_modules=[setuptools.Extension("warmset._native", [])],
    cmdclass={"build_ext": BuildWithMake},
)
