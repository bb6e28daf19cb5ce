"""The `ircache` command. Each subcommand sets `handler`, which takes the parsed options."""

import argparse
from collections.abc import Sequence

from .. import __version__


class _Version(argparse.Action):
    """It loads the in-memory half only when it is asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from .._memory.accelerator import IS_ACCELERATED

        print(f"ircache {__version__} ({'C accelerator' if IS_ACCELERATED else 'pure Python'})")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return its exit status."""
    from . import cache, run  # The program's own processes import this package, and need neither.

    parser = argparse.ArgumentParser(prog="ircache", description="Caches for MLIR DSLs.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True)
    run.add_command(commands)
    cache.add_command(commands)
    options = parser.parse_args(argv)
    status: int = options.handler(options)
    return status
