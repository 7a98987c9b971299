"""From a path, a directory or a glob to a Table. The format is told by the content, never by the name."""

import glob
from pathlib import Path

from sparkridge.errors import require
from sparkridge.readers.delimited import open_delimited
from sparkridge.readers.libsvm import is_libsvm, open_libsvm
from sparkridge.readers.lines import read_head
from sparkridge.readers.parquet import open_parquet
from sparkridge.readers.roles import Name
from sparkridge.readers.table import Table

PARQUET_MAGIC = b"PAR1"
# How a sequence file written by saveAsPickleFile starts, after its version byte.
PICKLE_HEADER = b'!org.apache.hadoop.io.NullWritable"org.apache.hadoop.io.BytesWritable'


def list_parts(name: str) -> list[Path]:
    """The files that hold data, in name order. Spark's markers and checksums start with _ or a dot."""
    exact = Path(name).expanduser()
    require(name, "the input path is empty")
    matches = [exact] if exact.exists() else [Path(match) for match in glob.glob(str(exact), recursive=True)]
    require(matches, f"{name} does not exist")
    found = {exact} if exact.is_file() else set()
    for match in matches:
        require(match.is_file() or match.is_dir(), f"{match} is not a regular file; the data is read more than once")
        root = match if match.is_dir() else match.parent
        inside = match.rglob("*") if match.is_dir() else [match]
        found |= {path for path in inside if not any(part[0] in "._" for part in path.relative_to(root).parts)}
    parts = sorted(path.absolute() for path in found if path.is_file() and path.stat().st_size)
    require(parts, f"{name} has no rows")
    return parts


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4 + len(PICKLE_HEADER))


def is_pickle_start(start: bytes) -> bool:
    return start.startswith(b"SEQ") and start[4:].startswith(PICKLE_HEADER)


def is_pickle_file(parts: list[Path]) -> bool:
    return all(is_pickle_start(_start(part)) for part in parts)


def open_files(name: str, header: bool | None = None, label: Name | None = None) -> Table:
    parts = list_parts(name)
    require(
        not is_pickle_file(parts),
        f"{name} holds pickles, which run code when read. If you trust it, pass sc.pickleFile(path)",
    )
    if _start(parts[0]).startswith(PARQUET_MAGIC):
        return open_parquet(name, parts)
    head = next(filter(bytes.strip, map(read_head, parts)), b"")
    return open_libsvm(name, parts) if is_libsvm(head) else open_delimited(name, parts, header, label)
