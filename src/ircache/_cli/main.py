"""The command line's parser. Each command sets `handler`, which takes the parsed options."""

import argparse
from collections.abc import Sequence

from .. import __version__
from .._call import IS_ACCELERATED
from . import cache, run


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit status."""
    parser = argparse.ArgumentParser(prog="ircache", description="Caches for MLIR DSLs.")
    implementation = "C accelerator" if IS_ACCELERATED else "pure Python"
    parser.add_argument(
        "--version", action="version", version=f"ircache {__version__} ({implementation})"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run.add_command(commands)
    cache.add_command(commands)
    options = parser.parse_args(argv)
    status: int = options.handler(options)
    return status
