"""Line a part's columns up with the table's, whatever their order, their letter case and the part's format."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import pyarrow as pa

from sparkridge.errors import option, require
from sparkridge.readers.filesystems import File
from sparkridge.readers.table import Chunk, Layout, folded, listed, name_matcher, require_distinct


class Alignment:
    """`wanted` has the part's name for each of the layout's columns. The file's constants stand in for the rest.

    `aside` are those of the part's `names` that are never features unasked, and so may differ between parts.
    """

    def __init__(self, layout: Layout, names: Sequence[str], file: File, aside: Container[str] = ()) -> None:
        require_distinct(names, file.name)
        match = name_matcher(names)
        self.wanted = {name: own for name in layout.names if (own := match(name)) is not None}
        self._absent = [name for name in layout.names if name not in self.wanted]
        self._constants = file.constants
        lacking = [name for name in self._absent if name not in file.constants]
        require(not lacking, f"{file.name} lacks the columns {listed(lacking)}, which the first file has")
        expected = layout.expected
        extra = [name for name in names if expected is not None and folded(name) not in expected and name not in aside]
        require(
            not extra,
            f"{file.name} has the columns {listed(extra)}, which the table's first rows lack. "
            f"Name the columns to use with {option('features')}",
        )

    def chunk(self, rows: Any, locate: Callable[[int], str]) -> Chunk:
        """From an Arrow table or batch of the part's own columns."""
        own = dict(zip(rows.schema.names, rows.columns, strict=True))
        columns = {name: own[source] for name, source in self.wanted.items()}
        columns |= {name: pa.repeat(self._constants[name], rows.num_rows) for name in self._absent}
        return Chunk(columns, rows.num_rows, locate)
