"""The accelerator. It is optional: where it cannot be built, the package installs without it."""

from pathlib import Path

from setuptools import Extension, setup

speedups = Extension(
    "ircache._speedups",
    sources=sorted(map(Path.as_posix, Path("src/ircache/_c").glob("*.c"))),
    depends=["src/ircache/_c/speedups.h"],
    optional=True,
)
setup(ext_modules=[speedups])
