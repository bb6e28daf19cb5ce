"""Making files and folders with the right permissions.

All that is inside a store takes the group and the permissions of its folder, whatever the umask, so
that a team's members can use one another's files. What root makes goes to the folder's owner.
"""

import contextlib
import io
import os
import stat
from collections.abc import Iterator

# A link or a pipe in a shared folder must not redirect a write, or block the caller.
_FLAGS = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))


def make_store_folder(path: str) -> None:
    """Make the folder and any missing parents. Those that exist keep their permissions.

    It is private, unless root makes it in a folder such as `/opt`, for the users of an image.
    """
    if path.startswith("~"):
        raise FileNotFoundError("there is no such home folder; set IRCACHE_DIR to a full path")
    if os.path.isdir(path):
        return
    make_store_folder(os.path.dirname(path))
    parent = _folder_of(path)
    is_system = os.geteuid() == parent.st_uid == 0 and not parent.st_mode & stat.S_IWOTH
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700 | (parent.st_mode & 0o055 if is_system else 0))
        with _opened_folder(path) as folder:
            _take_owner(folder, parent)


def make_subfolder(path: str) -> None:
    """Make a folder inside the store, unless it exists."""
    parent = _folder_of(path)
    # The sticky bit would keep one user from evicting another's entries.
    mode = stat.S_IMODE(parent.st_mode) & ~stat.S_ISVTX
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, mode)
        with _opened_folder(path) as folder:
            _take_owner(folder, parent)
            _set_mode(folder, mode)


def create_file(path: str) -> io.FileIO:
    """Open a new file to read and write, or raise `FileExistsError`."""
    parent = _folder_of(path)
    mode = parent.st_mode & 0o666
    file = io.FileIO(path, "x+", opener=lambda name, flags: os.open(name, flags | _FLAGS, mode))
    _take_owner(file.fileno(), parent)
    _set_mode(file.fileno(), mode)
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


def _folder_of(path: str) -> os.stat_result:
    return os.stat(os.path.dirname(path))


@contextlib.contextmanager
def _opened_folder(path: str) -> Iterator[int]:
    """Root changes owners through a descriptor, so that a link cannot redirect the change."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | _FLAGS)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _take_owner(descriptor: int, parent: os.stat_result) -> None:
    with contextlib.suppress(OSError):  # The user may not be in the folder's group.
        os.fchown(descriptor, -1 if os.geteuid() else parent.st_uid, parent.st_gid)


def _set_mode(descriptor: int, mode: int) -> None:
    with contextlib.suppress(OSError):  # Some file systems have no permissions.
        if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
            os.fchmod(descriptor, mode)
