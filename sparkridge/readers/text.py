"""Read text files, plain, compressed or in another encoding, as pieces of UTF-8 that hold whole rows."""

import lzma
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkridge.errors import SparkRidgeError, option, require
from sparkridge.readers.filesystems import File
from sparkridge.readers.table import SAMPLE_ROWS, Chunk, Layout, listed, split_count

PIECE_BYTES, HEAD_BYTES = 2**24, 2**18
LOOK_AHEAD = 2**20  # Past a cut, to tell whether it falls inside a quoted cell.
MAX_LINE_BYTES = 2**28
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
UTF8 = "utf-8"
LINE_END = rb"(?:\n|\r\n|\r(?!\Z))"

# From a line of a piece, counted from 0, to its place in the input.
LocateLine = Callable[[int], str]


class NotText(SparkRidgeError):
    """A file is in no format that we know, or in another encoding."""


def line_end(window: bytes) -> int | None:
    found = re.search(LINE_END, window)
    return found.end() if found else None


class TextFormat(ABC):
    def row_end(self, window: bytes) -> int | None:
        """An offset at which a row ends, in bytes that start anywhere. None if that takes more of them."""
        return line_end(window)

    def for_part(self, start: bytes, file: File) -> tuple["TextFormat", int]:
        """The format of the file that starts with these bytes, and how many bytes stand above its rows."""
        return self, 0

    @abstractmethod
    def parse(self, data: bytes, layout: Layout, file: File, locate: LocateLine) -> Chunk: ...

    @abstractmethod
    def count_rows(self, data: bytes) -> int: ...


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    count = np.count_nonzero(codes == ord("\n")) + (data[-1:] not in (b"", b"\n"))
    return int(count + (b"\r" in data and np.count_nonzero((codes[:-1] == ord("\r")) & (codes[1:] != ord("\n")))))


def _only_member(stream: Any, name: str) -> Any:
    archive = zipfile.ZipFile(stream)
    members = [member for member in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", member)]
    is_spreadsheet = {"[Content_Types].xml", "content.xml"} & set(members)
    require(not is_spreadsheet, f"{name} is a spreadsheet or a document; save the table as CSV")
    require(len(members) == 1, f"{name} must hold one file, but holds {listed(members) or 'none'}; unpack it")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # A password, or a method that Python lacks.
        raise SparkRidgeError(f"{name} can't be opened: {error}") from None


_UNPACKERS: dict[bytes, Callable[[Any, str], Any]] = {
    rb"\x1f\x8b": lambda stream, _: pa.CompressedInputStream(stream, "gzip"),
    rb"BZh\d(1AY&SY|\x17rE8P)": lambda stream, _: pa.CompressedInputStream(stream, "bz2"),
    rb"\x28\xb5\x2f\xfd": lambda stream, _: pa.CompressedInputStream(stream, "zstd"),
    rb"\x04\x22\x4d\x18": lambda stream, _: pa.CompressedInputStream(stream, "lz4"),
    rb"\xfd7zXZ\0": lambda stream, _: lzma.LZMAFile(stream),  # noqa: SIM115
    rb"PK\x03\x04": _only_member,
}


def _unpacker(stream: Any) -> Callable[[Any, str], Any] | None:
    start = stream.read(16)
    stream.seek(0)
    return next((unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, start)), None)


def is_packed(file: File) -> bool:
    with file.open() as stream:
        return _unpacker(stream) is not None


@contextmanager
def unpacked(file: File, encoding: str = UTF8) -> Iterator[Any]:
    with file.open() as stream:
        if unpack := _unpacker(stream):
            stream = unpack(stream, file.name)
        try:
            yield stream if encoding == UTF8 else pa.transcoding_input_stream(pa.input_stream(stream), encoding, UTF8)
        except UnicodeError:
            raise not_text(file.name, encoding) from None


def not_text(name: str, encoding: str, binary: bool = False) -> NotText:
    kind = "neither Parquet, ORC nor" if binary else "not"
    return NotText(
        f"{name} is {kind} {encoding.upper()} text. If a spreadsheet saved it, name its encoding, "
        f"such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
    )


def _to_row_end(read: Callable[[int], bytes], row_end: Callable[[bytes], int | None], name: str) -> tuple[bytes, bytes]:
    """Read on to the end of a row. Returns the bytes up to there, and those that were read beyond."""
    window = read(LOOK_AHEAD)
    while (end := row_end(window)) is None:
        require(
            len(window) < MAX_LINE_BYTES,
            f"{name} has a row longer than the limit of {MAX_LINE_BYTES >> 20} MB, or a quote that is never closed",
        )
        if not (more := read(len(window) or 1)):
            return window, b""
        window += more
    return window[:end], window[end:]


def _pieces(
    stream: Any, length: float, size: int, row_end: Callable[[bytes], int | None], name: str
) -> Iterator[bytes]:
    """The next `length` bytes, in pieces of `size` or a little more."""

    def read(count: int) -> bytes:
        nonlocal length
        data = stream.read(int(min(count, length)))
        length -= len(data)
        return bytes(data)

    beyond = b""
    while (data := read(size)) or beyond:
        rest, next_beyond = _to_row_end(read, row_end, name)
        yield b"".join([beyond, data, rest]) if beyond or rest else data
        beyond = next_beyond


def read_head(file: File, encoding: str, lines: int = SAMPLE_ROWS) -> bytes:
    """The first lines: enough to judge the format by, and fewer when they are long."""
    head = b""
    with unpacked(file, encoding) as stream:
        for piece in _pieces(stream, np.inf, HEAD_BYTES, line_end, file.name):
            if count_lines(head := head + piece) > 10:
                break
    return first_lines(head.removeprefix(BYTE_ORDER_MARK), lines)


def first_lines(data: bytes, lines: int = SAMPLE_ROWS) -> bytes:
    """No more than `lines`, and no more than fill HEAD_BYTES once there are ten."""
    end = 0
    for count, found in zip(range(1, lines + 1), re.finditer(LINE_END + rb"|\Z", data), strict=False):
        if (end := found.end()) > HEAD_BYTES and count > 10:
            break
    return data[:end]


@dataclass(frozen=True)
class TextSplit:
    """A file's rows between two cuts, each moved on to the end of a row. `end` is None at the end of the file."""

    file: File
    format: TextFormat
    encoding: str
    start: int = 0
    end: int | None = None
    rows_file: File | None = None  # Where tasks can't open the file: a copy of just these rows.
    rows = None

    @property
    def size(self) -> int:
        return (self.end or self.file.size) - self.start

    def cut(self, offsets: list[int]) -> list["TextSplit"]:
        return [replace(self, start=start, end=end) for start, end in zip([0, *offsets], [*offsets, None], strict=True)]

    def is_cuttable(self) -> bool:
        return self.encoding == UTF8 and not is_packed(self.file)

    def resolved(self) -> tuple[TextFormat, int]:
        return self.format.for_part(read_head(self.file, self.encoding), self.file)

    def count_rows(self) -> int:
        return sum(text_format.count_rows(data) for text_format, data, _ in self._rows())

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        cut_file = self.file.name if self.start or self.end else None
        for text_format, data, locate in self._rows():
            yield text_format.parse(data, layout, self.file, locate)._replace(cut_file=cut_file)

    def _rows(self) -> Iterator[tuple[TextFormat, bytes, LocateLine]]:
        text_format = self.resolved()[0] if self.start and not self.rows_file else self.format
        with unpacked(self.rows_file or self.file, self.encoding) as stream:
            offset, end = (0, np.inf) if self.rows_file else self._seek(stream)
            pieces = _pieces(stream, end - offset, PIECE_BYTES, self.format.row_end, self.file.name)
            following = next(pieces, None)
            while (piece := following) is not None:
                data, above, following = piece, 0, next(pieces, None)
                if not (offset or self.start):
                    data = data.removeprefix(BYTE_ORDER_MARK)
                    text_format, skipped = self.format.for_part(data, self.file)
                    data, above = data[skipped:], count_lines(data[:skipped])
                if following is None and self.end is None and b"" in data[-4:].splitlines()[1:]:
                    data = data.rstrip(b"\r\n")  # Blank lines at the very end are no rows, even of one column.
                yield text_format, data, partial(self._locate, offset, above)
                offset += len(piece)

    def _seek(self, stream: Any) -> tuple[int, float]:
        """Neighbouring splits move their common cut alike, so no row is lost or read twice."""

        def moved(cut: int) -> int:
            stream.seek(cut)
            return cut + len(_to_row_end(stream.read, self.format.row_end, self.file.name)[0])

        start, end = self.start and moved(self.start), moved(self.end) if self.end else np.inf
        require(start <= end, f"{self.file.name} has a quoted cell past the limit of {LOOK_AHEAD >> 20} MB")
        if self.start or self.end:
            stream.seek(start)
        return start, end

    def _locate(self, offset: int, above: int, line: int) -> str:
        with unpacked(self.rows_file or self.file, self.encoding) as stream:
            row = (
                above + line + 1 + sum(map(count_lines, _pieces(stream, offset, PIECE_BYTES, line_end, self.file.name)))
            )
        return f"{self.file.name}, row {row}" + f" after byte {self.start:,}" * bool(self.rows_file and self.start)


def text_splits(file: File, text_format: TextFormat, encoding: str) -> list[TextSplit]:
    whole = TextSplit(file, text_format, encoding)
    if (count := split_count(file.size)) == 1 or not file.filesystem.in_tasks or not whole.is_cuttable():
        return [whole]
    return whole.cut([file.size * i // count for i in range(1, count)])
