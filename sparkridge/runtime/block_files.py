"""Keep a task's blocks in one file, and read them back as views of a memory map."""

import errno
import mmap
import pickle
import struct
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sparkridge.errors import SparkRidgeError

_LENGTH = struct.Struct("<Q56x")  # Padded, so that every array starts on a cache line.


class BlockFile:
    """Once mapped, its blocks stay readable even if it is deleted."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.size = file.seek(0, 2)
            self._mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b""

    def __iter__(self) -> Iterator[Any]:
        pieces = _pieces(memoryview(self._mapped))
        for outline in pieces:
            yield pickle.loads(outline, buffers=pieces)


def write_blocks(path: Path, blocks: Iterable[Any]) -> BlockFile:
    """Write all or nothing, and return the blocks as stored. The folder is private, since its files are unpickled."""
    scratch = path.with_name(f"{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with scratch.open("wb") as file:
            for block in blocks:
                buffers: list[pickle.PickleBuffer] = []
                outline = pickle.dumps(block, protocol=5, buffer_callback=buffers.append)
                for piece in (memoryview(outline), *(buffer.raw() for buffer in buffers)):
                    file.write(_LENGTH.pack(len(piece)))
                    file.write(piece)
                    file.write(bytes(-len(piece) % _LENGTH.size))
        kept = BlockFile(scratch)
        scratch.replace(path)
        return kept
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise SparkRidgeError(
            f"the disk is full at {path.parent.parent}, where parsed blocks are kept ({error.strerror}). "
            "Free some space, or point TMPDIR (on Spark, spark.local.dir) at a larger disk"
        ) from None
    finally:
        scratch.unlink(missing_ok=True)


def read_blocks(path: Path) -> BlockFile | None:
    """None if the file is gone."""
    try:
        return BlockFile(path)
    except FileNotFoundError:
        return None


def _pieces(view: memoryview) -> Iterator[memoryview]:
    offset = 0
    while offset < len(view):
        (length,) = _LENGTH.unpack_from(view, offset)
        offset += _LENGTH.size
        yield view[offset : offset + length]
        offset += length + -length % _LENGTH.size
