"""Entries as bytes, in a folder and on a server. Nothing here knows of IR or of functions."""

from .disk import Disk, Removed
from .entry import MAX_ENTRY, Damaged, Record, TooLarge, entry_name, group_name, pack, payload_of
from .lookup import Found, Lookup
from .memo import DiskMemo
from .server import server_at
from .settings import Settings, check_directory, check_remote, parse_size, read_settings
from .timing import timed

__all__ = [
    "MAX_ENTRY",
    "Damaged",
    "Disk",
    "DiskMemo",
    "Found",
    "Lookup",
    "Record",
    "Removed",
    "Settings",
    "TooLarge",
    "check_directory",
    "check_remote",
    "entry_name",
    "group_name",
    "pack",
    "parse_size",
    "payload_of",
    "read_settings",
    "server_at",
    "timed",
]
