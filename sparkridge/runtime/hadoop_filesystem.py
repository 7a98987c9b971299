"""Hadoop's file systems as the driver sees them, through Spark's JVM: listings, heads and footers."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import IllegalArgumentException
from pyspark.sql import SparkSession

from sparkridge.locations import Location, shown
from sparkridge.readers.filesystems import CODEC_SUFFIXES, SMALL_BYTES, Entry

LZ4_FRAME = 0x04224D18


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        kind = FileNotFoundError if "FileNotFound" in error.java_exception.getClass().getName() else OSError
        raise kind(shown(str(error.java_exception.getMessage()))) from None
    except IllegalArgumentException as error:
        raise OSError(shown(str(error))) from None


class HadoopFiles:
    in_tasks = False

    def __init__(self, context: SparkContext, place: Location) -> None:
        # PySpark has no public file system: its binaryFile source hides _delta_log, and reads only whole files.
        session: Any = SparkSession(context)
        self.root, self._root, self._hadoop = shown(place.root), place.root, session._jvm.org.apache.hadoop
        self._settings = session._jsparkSession.sessionState().newHadoopConf()
        with _as_os_errors():
            self._path_class = self._hadoop.fs.Path
            self._filesystem = self._path("/").getFileSystem(self._settings)

    def __getstate__(self) -> dict[str, str]:
        """Tasks have no JVM to ask."""
        return {"root": self.root}

    def _path(self, path: str) -> Any:
        return self._path_class(self._root + (path or "/"))

    @staticmethod
    def _entry(path: str, status: Any) -> Entry:
        if status.isDirectory():
            return Entry(path, "folder")
        return Entry(path, "file", status.getLen(), status.getModificationTime())

    def entry(self, path: str) -> Entry | None:
        with suppress(FileNotFoundError), _as_os_errors():
            return self._entry(path, self._filesystem.getFileStatus(self._path(path)))
        return None

    def children(self, path: str) -> list[Entry]:
        with _as_os_errors():
            statuses = self._filesystem.listStatus(self._path(path))
            return [self._entry(f"{path}/{status.getPath().getName()}", status) for status in statuses]

    def open(self, path: str) -> Any:
        with _as_os_errors():
            stream = self._filesystem.open(self._path(path))
            if not path.endswith(CODEC_SUFFIXES):
                return _JavaFile(stream, self._filesystem.getFileStatus(self._path(path)).getLen())
            if stream.readInt() == LZ4_FRAME:
                stream.close()
                raise OSError("Spark takes a .lz4 file to be in Hadoop's own format; drop that ending")
            stream.seek(0)
            codec = self._hadoop.io.compress.CompressionCodecFactory(self._settings).getCodec(self._path(path))
            with _JavaFile(codec.createInputStream(stream), 0) as unpacked:
                head = unpacked.read(SMALL_BYTES)  # The driver needs no more, and a codec's stream can't seek.
        return io.BytesIO(head if len(head) < SMALL_BYTES else head[: head.rfind(b"\n") + 1])


class _JavaFile(io.RawIOBase):
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size = stream, size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        with _as_os_errors():
            return bytes(self._stream.readNBytes(self._size if size is None or size < 0 else size))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _as_os_errors():
            position = offset + (0, self._stream.getPos(), self._size)[whence]
            self._stream.seek(position)
        return int(position)

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()
