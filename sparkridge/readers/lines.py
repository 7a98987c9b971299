"""Read text files, plain or gzipped, in pieces that end at line breaks."""

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from sparkridge.errors import SparkRidgeError, require
from sparkridge.readers.table import SPLIT_BYTES, Chunk, Layout

PIECE_BYTES = 2**24
HEAD_LINES, HEAD_BYTES = 200, 2**18
MAX_LINE_BYTES = 2**28
BYTE_ORDER_MARK = b"\xef\xbb\xbf"

# From a line of a piece, counted from 0, to its place in the input.
LocateLine = Callable[[int], str]


class TextFormat(Protocol):
    def parse(self, data: bytes, layout: Layout, locate: LocateLine) -> Chunk: ...

    def count_rows(self, data: bytes) -> int: ...


def count_lines(data: bytes) -> int:
    return _count_breaks(data) + (data[-1:] not in (b"", b"\n"))


def _count_breaks(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if is_gzip(path) else path.open("rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise SparkRidgeError(f"{path} is a damaged gzip file: {error}") from None


def _line(file: IO[bytes], path: Path) -> bytes:
    line = file.readline(MAX_LINE_BYTES)
    require(len(line) < MAX_LINE_BYTES, f"{path} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB")
    return line


def read_head(path: Path, lines: int = HEAD_LINES) -> bytes:
    """The first lines: enough to judge the format by, and fewer when they are long."""
    head = bytearray()
    with _opened(path) as file:
        for count in range(lines):
            head += _line(file, path)
            if len(head) > HEAD_BYTES and count > 10:
                break
    return bytes(head)


@dataclass(frozen=True)
class TextSplit:
    """The lines that start within a range of bytes. `end` is None for a file that can only be read from its start."""

    path: Path
    format: TextFormat
    start: int
    end: int | None
    size: int
    multiline: bool = False

    def count_rows(self) -> int:
        return sum(self.format.count_rows(data) for _, data in self._pieces())

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        for offset, data in self._pieces():
            yield self.format.parse(data, layout, partial(self._locate, offset))

    def _pieces(self) -> Iterator[tuple[int, bytes]]:
        with _opened(self.path) as file:
            file.seek(max(self.start - 1, 0))
            if self.start:
                _line(file, self.path)
            while (room := PIECE_BYTES if self.end is None else self.end - file.tell()) > 0:
                offset, data = file.tell(), file.read(min(room, PIECE_BYTES))
                if not data:
                    return
                if not data.endswith(b"\n"):
                    data += _line(file, self.path)
                while self.multiline and data.count(b'"') % 2 and (more := _line(file, self.path)):
                    data += more
                yield offset, data if offset else data.removeprefix(BYTE_ORDER_MARK)

    def _locate(self, offset: int, line: int) -> str:
        with _opened(self.path) as file:
            for start in range(0, offset, PIECE_BYTES):
                line += _count_breaks(file.read(min(PIECE_BYTES, offset - start)))
        return f"{self.path}, row {line + 1}"


def text_splits(path: Path, text_format: TextFormat, start: int = 0, multiline: bool = False) -> list[TextSplit]:
    size = path.stat().st_size
    if multiline or is_gzip(path):
        return [TextSplit(path, text_format, start, None, size, multiline)]
    count = 1 if size <= SPLIT_BYTES // 4 else 2 * -(-size // (2 * SPLIT_BYTES))
    cuts = [start + (size - start) * i // count for i in range(count + 1)]
    return [TextSplit(path, text_format, low, high, high - low) for low, high in pairwise(cuts)]
