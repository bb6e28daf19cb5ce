"""Making files and folders with the right permissions.

A store that ircache makes is private. All that is inside a store takes the permissions of its
folder, whatever the umask, so that a team's members can use one another's files.
"""

import contextlib
import io
import os
import stat
from collections.abc import Iterator

# A link or a pipe in a shared folder must not redirect a write, or block the caller.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def make_private_folder(path: str) -> None:
    """Make the folder and any missing parents. Those that exist keep their permissions."""
    if path.startswith("~"):
        raise FileNotFoundError("there is no such home folder; set IRCACHE_DIR to a full path")
    if os.path.isdir(path):
        return
    if (parent := os.path.dirname(path)) != path:
        make_private_folder(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)


def make_subfolder(path: str) -> None:
    """Make the folder, unless it exists, with the permissions of its parent."""
    mode = _folder_mode(path)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, mode)
        _set_mode(path, mode)


def create_file(path: str) -> io.FileIO:
    """Open a new file to read and write, or raise `FileExistsError`."""
    mode = _folder_mode(path) & 0o666
    file = io.FileIO(path, "x+", opener=lambda name, flags: os.open(name, flags | _FLAGS, mode))
    _set_mode(path, mode)
    return file


def open_file(path: str, mode: str = "r") -> io.FileIO:
    """Open a file that exists."""
    return io.FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | _FLAGS))


def open_or_create(path: str) -> io.FileIO:
    """Open a file to read and write. Unlike `O_CREAT`, this can open another user's."""
    with contextlib.suppress(FileNotFoundError):
        return open_file(path, "r+")
    with contextlib.suppress(FileExistsError):
        return create_file(path)
    return open_file(path, "r+")


def remove(path: str) -> bool:
    """Remove a file, and say whether it was there."""
    try:
        os.remove(path)
    except FileNotFoundError:
        return False
    return True


def scan(folder: str) -> Iterator[os.DirEntry[str]]:
    """List a folder. One that does not exist is empty."""
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as files:
        yield from files


def _folder_mode(path: str) -> int:
    # The sticky bit would keep one user from evicting another's entries.
    return stat.S_IMODE(os.stat(os.path.dirname(path)).st_mode) & ~stat.S_ISVTX


def _set_mode(path: str, mode: int) -> None:
    with contextlib.suppress(OSError):  # Some file systems have no permissions.
        if stat.S_IMODE(os.stat(path).st_mode) != mode:
            os.chmod(path, mode)
