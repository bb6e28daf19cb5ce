"""Builds the C accelerator. Where that fails, the package installs without it."""

import sysconfig
from pathlib import Path

from setuptools import Extension, setup

SOURCE = Path("src/ircache/_memory/c")

speedups = Extension(
    "ircache._memory._speedups",
    sources=sorted(path.as_posix() for path in SOURCE.glob("*.c")),
    depends=sorted(path.as_posix() for path in SOURCE.glob("*.h")),
    optional=True,
)
# The accelerator relies on the GIL, so free-threaded Python uses the Python implementation.
setup(ext_modules=[] if sysconfig.get_config_var("Py_GIL_DISABLED") else [speedups])
