"""`ircache cache`: look at the persistent store, trim it, and move its entries.

The store is imported only once a command runs, since `ircache run` shares this parser, and what
ircache imports can shadow a program's own modules.
"""

import argparse
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from .._core.variables import clean, parse_duration, parse_folder, parse_size

if TYPE_CHECKING:
    from .._persistent.storage.disk import Disk, Removed
    from .._persistent.storage.settings import Settings

# What a command prints with --json, and what it prints without.
Output: TypeAlias = tuple[dict[str, Any], list[str]]
Action: TypeAlias = Callable[["Settings", "Disk", argparse.Namespace], Output]

_PARSERS = {"directory": parse_folder, "size": parse_size, "age": parse_duration}


class _Failure(Exception):
    """A command has failed for another cause than the store. The message is whole."""


def add_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    """Add `cache` to the commands of `ircache`."""
    parser = commands.add_parser(
        "cache",
        help="look at the persistent store, trim it, or move its entries",
        description="Look at the folder of persistent_cache_ir, trim it, or move its entries.",
    )
    _add_shared_flags(parser)
    parser.set_defaults(json=False, directory=None)
    actions = parser.add_subparsers(dest="action", required=True)

    def add(name: str, action: Action, text: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=text, description=f"{text.capitalize()}.")
        _add_shared_flags(command)
        command.set_defaults(handler=lambda options: _run(command, action, options))
        return command

    add("stats", _stats, "show the store's size and settings, and whether the server answers")
    add("list", _list, "list the entries, the most recently used first")
    prune = add("prune", _prune, "remove the least recently used entries")
    prune.add_argument(
        "--size",
        help="keep at most this much, such as 500MB; with neither flag, IRCACHE_MAX_SIZE",
    )
    prune.add_argument("--age", help="remove what was last used before, such as 30d")
    add("clear", _clear, "remove every entry from the folder")
    export = add("export", _export, "write the entries to one tar file")
    export.add_argument("file", type=_file, help="compressed with gzip if it ends in .gz or .tgz")
    add("import", _import, "verify an export, and add its entries").add_argument("file", type=_file)


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    unset = argparse.SUPPRESS  # The flags may come before or after the action.
    parser.add_argument("--json", action="store_true", default=unset, help="print JSON")
    parser.add_argument("--directory", default=unset, help="the store; by default IRCACHE_DIR")


def _run(parser: argparse.ArgumentParser, action: Action, options: argparse.Namespace) -> int:
    import json

    from .._persistent.storage.disk import Disk
    from .._persistent.storage.settings import read_settings

    try:
        # Only a flag that is missing has its default, so `--directory "$UNSET"` is an error.
        for flag, parse in _PARSERS.items():
            if (text := getattr(options, flag, None)) is not None:
                setattr(options, flag, parse(text, f"--{flag}"))
        settings = read_settings(options.directory)
    except (ValueError, ImportError) as error:
        parser.error(str(error))
    if settings.read_only and action in (_prune, _clear, _import):
        parser.error("IRCACHE_READ_ONLY is set, so the store may not be changed")
    disk = Disk(settings.directory, settings.max_size)
    try:
        data, lines = action(settings, disk, options)
    except _Failure as error:
        parser.exit(1, f"{parser.prog}: {_printable(str(error))}\n")
    except OSError as error:
        parser.exit(1, f"{parser.prog}: cannot use {settings.directory}: {error}\n")
    data = {"version": 1, "directory": settings.directory, **data}
    text = json.dumps(data, indent=2) if options.json else "\n".join(lines)
    try:
        with open(1, "w", errors="backslashreplace", closefd=False) as output:
            print(text, file=output)
    except BrokenPipeError:
        pass  # The reader has seen enough, as in `ircache cache list | head`.
    except OSError as error:
        parser.exit(1, f"{parser.prog}: cannot write its output: {error.strerror}\n")
    return 0


def _stats(settings: "Settings", disk: "Disk", options: argparse.Namespace) -> Output:
    from .._persistent.storage.remotes import remote_at

    entries = disk.entries()
    data: dict[str, Any] = {
        "entries": len(entries),
        "functions": len({entry.name.partition("/")[0] for entry in entries}),
        "size": sum(entry.size for entry in entries),
        "max_size": settings.max_size,
        "read_only": settings.read_only,
        "signed": settings.secret is not None,
        "remotes": [],
    }
    statuses = []
    for remote in map(remote_at, settings.remotes):
        problem = None
        try:
            remote.ping()
        except OSError as error:
            problem = str(error)
        data["remotes"].append({"url": remote.location, "answers": not problem, "error": problem})
        status = f"does not answer: {problem}" if problem else "answers"
        statuses.append((remote.kind, f"{remote.location} {status}"))
    data["server"] = next(iter(data["remotes"]), None)
    rows = [
        ("directory", settings.directory),
        ("entries", f"{data['entries']:,}"),
        ("functions", f"{data['functions']:,}"),
        ("size", f"{_bytes(data['size'])} of {_bytes(settings.max_size)}"),
        ("read-only", "yes" if settings.read_only else "no"),
        ("signed", "yes" if settings.secret else "no"),
        *(statuses or [("server", "none")]),
    ]
    return data, [f"{label:<11}{_printable(value)}" for label, value in rows]


def _list(settings: "Settings", disk: "Disk", options: argparse.Namespace) -> Output:
    now, found = time.time(), []
    rows = [("function", "key", "size", "age", "last use", "made in")]
    for last_used, name, size in reversed(disk.entries()):
        record, key = disk.record(name), name.partition("/")[2]
        age = record and max(now - record.created, 0.0)
        idle = max(now - last_used, 0.0)
        found.append(
            {
                "function": record and record.function,
                "key": key,
                "size": size,
                "age_seconds": age,
                "last_use_seconds": idle,
                "made_in_seconds": record and record.seconds,
            }
        )
        function = _printable(record.function) if record else "(damaged)"
        times = _duration(age), f"{_duration(idle)} ago", _duration(record and record.seconds)
        rows.append((function, key[:16], _bytes(size), *times))
    return {"entries": found}, _table(rows) if found else [f"{disk.location} has no entries."]


def _prune(settings: "Settings", disk: "Disk", options: argparse.Namespace) -> Output:
    size, age = (math.inf if limit is None else limit for limit in (options.size, options.age))
    if options.size is None and options.age is None:
        size = settings.max_size
    return _summary(disk, disk.prune(size=size, unused_for=age))


def _clear(settings: "Settings", disk: "Disk", options: argparse.Namespace) -> Output:
    from .._persistent.storage.memo import DiskMemo

    DiskMemo(settings).clear()
    return _summary(disk, disk.clear())


def _summary(disk: "Disk", removed: list["Removed"]) -> Output:
    count, size = len(removed), sum(entry.size for entry in removed)
    line = f"Removed {_entries(count)} ({_bytes(size)}) from {disk.location}."
    return {"removed": count, "removed_size": size}, [line]


def _export(settings: "Settings", disk: "Disk", options: argparse.Namespace) -> Output:
    from .._persistent.archive import export_entries

    if not os.path.exists(disk.location):
        raise _Failure(f"cannot export: there is no store in {disk.location}")
    try:
        counts = export_entries(disk, options.file, settings.secret)
    except OSError as error:
        cause = error if str(error.filename).startswith(disk.location) else error.strerror
        raise _Failure(f"cannot export to {options.file}: {cause}") from None
    exported = f"{_entries(counts['exported'])} ({_bytes(counts['exported_size'])})"
    lines = [f"Exported {exported} from {disk.location} to {options.file}."]
    if count := counts["left_out"]:
        signed = " or not signed with this IRCACHE_SECRET" if settings.secret else ""
        lines.append(f"Left out as damaged{signed}: {_entries(count)}.")
    return dict(counts), lines


def _import(settings: "Settings", disk: "Disk", options: argparse.Namespace) -> Output:
    from .._persistent.archive import BadArchive, import_entries

    try:
        counts = import_entries(disk, options.file, settings.secret)
    except BadArchive as error:
        raise _Failure(f"cannot import {options.file}: {error}") from None
    counts["evicted"] = len(disk.evicted)
    imported = f"{_entries(counts['imported'])} ({_bytes(counts['imported_size'])})"
    labels = {
        "already_there": "Already there",
        "left_out": f"Left out, since IRCACHE_MAX_SIZE is {_bytes(settings.max_size)}",
        "evicted": "Evicted to make room",
    }
    notes = [f"{label}: {_entries(counts[key])}." for key, label in labels.items() if counts[key]]
    return dict(counts), [f"Imported {imported} into {disk.location}.", *notes]


def _file(text: str) -> str:
    path = os.path.expanduser(clean(text))
    if path in ("", "-") or (os.path.exists(path) and not os.path.isfile(path)):
        raise argparse.ArgumentTypeError(f"give the path of a regular file, not {text!r}")
    return path


def _entries(count: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'}"


def _bytes(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{count} B"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def _printable(text: str) -> str:
    """Escape what would break a row, or be read by the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if column < 2 else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
