"""Builds the C accelerator. Where that fails, the package installs without it."""

import sysconfig
from pathlib import Path

from setuptools import Distribution, Extension, setup

SOURCE = Path("src/ircache/_memory/c")

speedups = Extension(
    "ircache._memory._speedups",
    sources=sorted(path.as_posix() for path in SOURCE.glob("*.c")),
    depends=sorted(path.as_posix() for path in SOURCE.glob("*.h")),
    optional=True,
)


class WithData(Distribution):
    # An editable install takes the data files only if it finds this method.
    has_data = Distribution.has_data_files


setup(
    distclass=WithData,
    # The accelerator relies on the GIL, so free-threaded Python uses the Python implementation.
    ext_modules=[] if sysconfig.get_config_var("Py_GIL_DISABLED") else [speedups],
    # This is how a wheel gets a file into the top of site-packages.
    data_files=[("../purelib", ["src/ircache/_cli/startup/ircache.pth"])],
)
