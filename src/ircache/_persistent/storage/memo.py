"""The digests of a compiler's large files, so that each process need not read them again."""

import contextlib
import os

from .disk import Disk
from .entry import Damaged, Record, pack, unpack
from .files import open_file, open_or_create, remove, scan
from .settings import Settings

_NO_RECORD = Record("", "", 0.0, 0.0, {})


class DiskMemo:
    """Keeps small values in a bounded number of files. It may forget any of them.

    Each file is packed like an entry. So it is signed, and a write needs neither a lock nor a
    rename: a torn file fails its checksum.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._disk = Disk(settings.directory, settings.max_size)

    def load(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError, Damaged), open_file(self._path(name)) as file:
            return bytes(unpack(name, file.readall(), self._settings.secret)[1])
        return None

    def save(self, name: str, data: bytes) -> None:
        if self.can_save():
            with contextlib.suppress(OSError), open_or_create(self._path(name)) as file:
                file.write(pack(name, _NO_RECORD, [data], self._settings.secret))
                file.truncate()

    def can_save(self) -> bool:
        """Whether the folder can be written. It is made if it is missing."""
        if not self._settings.read_only:
            with contextlib.suppress(OSError):
                self._disk.make_folders()
                return os.access(self._disk.own_folder, os.W_OK)
        return False

    def clear(self) -> None:
        """Forget everything. Unlike the other methods, this may raise `OSError`."""
        for file in scan(self._disk.own_folder):
            if file.name.endswith(".memo"):
                remove(file.path)

    def _path(self, name: str) -> str:
        return os.path.join(self._disk.own_folder, f"{name[:3]}.memo")
