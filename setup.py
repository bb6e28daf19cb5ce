"""The accelerator. It is optional: where it cannot be built, the package installs without it."""

import sys

from setuptools import Extension, setup

speedups = Extension(
    "ircache._speedups",
    sources=[f"src/ircache/_c/{name}.c" for name in ("call", "frames", "key", "stores", "table")],
    depends=["src/ircache/_c/speedups.h"],
    extra_compile_args=[] if sys.platform == "win32" else ["-fvisibility=hidden"],
    optional=True,
)
setup(ext_modules=[speedups])
