"""A remote store that is a folder, as in an image or on a shared drive. It is only read."""

import os

from .disk import Disk
from .remotes import folder_of
from .stores import Store


class Folder(Store):
    is_read_only = True

    def __init__(self, url: str) -> None:
        self.location = folder_of(url)
        self._disk = Disk(self.location, max_size=0)

    def get(self, name: str) -> bytes | None:
        if (data := self._disk.get(name)) is None:
            os.stat(self.location)  # A folder that does not exist is a failure, and no mere miss.
        return data

    def names(self, group: str) -> list[str]:
        return self._disk.names(group)

    def put(self, name: str, data: bytes) -> None:
        raise PermissionError("it is only read")
