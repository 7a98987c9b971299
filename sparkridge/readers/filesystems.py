"""How bytes arrive: a file system lists and opens files. Nothing else differs between routes."""

import lzma
import os
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import pyarrow as pa

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import Location, cause_of, shown

# A file up to this size is fetched in one request.
SMALL_BYTES = 2**22
# Hadoop's own compressions, which only its codecs unpack.
CODEC_SUFFIXES = (".snappy", ".deflate", ".lz4")
_FAULTS = (
    OSError,
    EOFError,
    pa.ArrowInvalid,
    pa.ArrowNotImplementedError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
)


class Unreachable(SparkRidgeError):
    """This process can't get at the data."""


class Absent(Unreachable):
    """It can, and the data is not there."""


class Entry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "other"]
    size: int = 0
    modified: int = 0

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Filesystem(Protocol):
    root: str  # What a path needs before it, to be a URI.
    in_tasks: bool  # Whether tasks can open its files themselves.

    def entry(self, path: str) -> Entry | None: ...

    def children(self, path: str) -> list[Entry]: ...

    def open(self, path: str) -> Any:
        """A seekable binary file."""


class LocalFiles:
    root, in_tasks = "", True

    def entry(self, path: str) -> Entry | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return Entry(path, "other") if os.path.islink(path) else None
        kinds: dict[int, Any] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
        return Entry(path, kinds.get(stat.S_IFMT(found.st_mode), "other"), found.st_size, found.st_mtime_ns)

    def children(self, path: str) -> list[Entry]:
        return [entry for name in os.listdir(path or "/") if (entry := self.entry(f"{path}/{name}"))]

    def open(self, path: str) -> Any:
        return pa.OSFile(os.fsencode(path))


class CloudFiles:
    in_tasks = True

    def __init__(self, place: Location) -> None:
        self.root = shown(place.root)
        self._filesystem, self._bucket = place.cloud_filesystem()

    def _entry(self, info: Any) -> Entry:
        path = info.path.removeprefix(self._bucket).rstrip("/")
        # A listing and a look-up round an object's time differently, below a second.
        return Entry(path, "file", info.size, info.mtime_ns // 10**9) if info.is_file else Entry(path, "folder")

    def entry(self, path: str) -> Entry | None:
        info = self._filesystem.get_file_info(self._bucket + path)
        return None if info.type.name == "NotFound" else self._entry(info)

    def children(self, path: str) -> list[Entry]:
        from pyarrow.fs import FileSelector

        return list(map(self._entry, self._filesystem.get_file_info(FileSelector(self._bucket + path))))

    def open(self, path: str) -> Any:
        return self._filesystem.open_input_file(self._bucket + path)


def filesystem_of(place: Location) -> Filesystem:
    require(place.in_cloud or not place.scheme, f"only Spark reads {place.scheme}: URIs; use s3:, gs:, abfs: or a path")
    with reaching(shown(place.root)):
        return CloudFiles(place) if place.in_cloud else LocalFiles()


@contextmanager
def reaching(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise Unreachable(f"cannot read {name}: {cause_of(error)}") from None


@dataclass(frozen=True)
class File:
    """A file as it was when the table was opened. `constants` stand in for the columns that it lacks."""

    filesystem: Filesystem
    entry: Entry
    name: str
    constants: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.entry.size

    def require_unchanged(self) -> None:
        with reaching(self.name):
            now = self.filesystem.entry(self.entry.path)
        if now is None:
            raise Absent(f"{self.name} is no longer there")
        require(now == self.entry, f"{self.name} changed while it was being read; run again once it is complete")

    @contextmanager
    def open(self) -> Iterator[Any]:
        self.require_unchanged()
        with reaching(self.name):
            stream = self.filesystem.open(self.entry.path)
        try:
            with stream:
                yield pa.BufferReader(stream.read()) if self.size <= SMALL_BYTES else stream
        except _FAULTS as error:
            self.require_unchanged()
            raise SparkRidgeError(f"{self.name} is damaged, or can't be read: {shown(str(error))}") from None
        self.require_unchanged()
