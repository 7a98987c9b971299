"""Pick an engine by width, sparsity, loss and memory, and make its first passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkridge.engines.block_engine import BlockEngine
from sparkridge.engines.engine import MAX_MATRIX_WIDTH, Engine, Needs, Source, require_rows
from sparkridge.engines.preparing import Shift, compact_blocks, count_columns, mapped_blocks, widened
from sparkridge.engines.summary_engine import SummaryEngine, summary_bytes
from sparkridge.errors import require
from sparkridge.numerics.block import Block
from sparkridge.numerics.compact import Compact, Mapped, UsedColumns
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.subsets import Mask
from sparkridge.numerics.tally import Tally
from sparkridge.readers.roles import check_width
from sparkridge.readers.table import Layout
from sparkridge.runtime.dataset import WORKING_BYTES, Dataset, known_rows
from sparkridge.runtime.threads import CORES, blas_threads

# A square matrix of the columns costs width^2 multiply-adds a row. An iterative fit costs this many for each entry.
PASSES_COST_PER_ENTRY = 4000
ALWAYS_NARROW = 512  # Up to this width the summary pays, however sparse the rows.
# Where rows have few entries, a summary's cost is its factoring, width^3. A search by passes costs this for each row.
SEARCH_COST_PER_ROW, FEW_ENTRIES = 1000, 64
# An iterative solver's matrix pays up to the first width on many rows however sparse, and to the second on however few.
ANY_SPARSITY_WIDTH, ANY_ROWS_WIDTH = 1024, 256
# On narrower matrices, BLAS's threads can spend longer waiting for each other than they save.
THREADED_WIDTH = 2048
MAX_SHORT_LEVELS = 1000  # Beside a short factor, the counts of their pairs still fill a square.


def _most_rows(needs: Needs, rows: int | None, numeric: int, width: int) -> float:
    """The most rows that a factor has, where it need never be made square."""
    return rows if rows and needs.takes_short_factors and width - numeric <= MAX_SHORT_LEVELS else np.inf


def _rows_pay_for_factoring(width: int, rows: int) -> bool:
    return width**3 <= SEARCH_COST_PER_ROW * rows


def _takes_summary(choice: str, needs: Needs, width: int, entries_per_row: float, rows: int, most_rows: float) -> bool:
    """`rows` is 0 if they aren't counted yet."""
    if choice != "auto":
        return choice == "summary"
    side = width if needs.unpenalized else int(min(width, most_rows))  # Pivoting a short factor is slow.
    fits = side <= MAX_MATRIX_WIDTH and summary_bytes(needs.views, width, most_rows) <= WORKING_BYTES
    pays = needs.unpenalized or width <= ALWAYS_NARROW or width * side <= PASSES_COST_PER_ENTRY * entries_per_row
    if len(needs.training) > 1 and entries_per_row <= FEW_ENTRIES:
        pays |= _rows_pay_for_factoring(width, rows)
    return needs.loss.quadratic and fits and pays


def _affords_matrix(needs: Needs, width: int, entries_per_row: float, rows: int) -> bool:
    """For an iterative solver. Beside few rows, factoring it would cost more than many passes do."""
    if not width:
        return False
    if needs.unpenalized:
        is_wide = needs.takes_short_factors and not needs.loss.quadratic and width > max(1.5 * rows, ALWAYS_NARROW)
        return width <= MAX_MATRIX_WIDTH and not is_wide
    any_sparsity = ANY_SPARSITY_WIDTH if _rows_pay_for_factoring(width, rows) else ALWAYS_NARROW
    is_cheap = width <= any_sparsity or width**2 <= PASSES_COST_PER_ENTRY * entries_per_row
    return is_cheap and width <= min(MAX_MATRIX_WIDTH, max(rows // 2, ANY_ROWS_WIDTH))


@contextmanager
def _summary_engine(
    source: Source, needs: Needs, layout: Layout, active: Mask, numeric: int, most_rows: float, name: str
) -> Iterator[Engine]:
    with blas_threads(1 if min(active.sum(), most_rows) <= THREADED_WIDTH else CORES):
        yield SummaryEngine.read(source, needs, layout, active, numeric, most_rows, name)


@contextmanager
def open_engine(dataset: Dataset, needs: Needs, choice: str = "auto") -> Iterator[Engine]:
    layout, name = dataset.layout, dataset.table.name
    if layout.width is not None:
        numeric, width = needs.maps[0].width(layout.width), layout.design_width(needs.maps[0])
        check_width(width, name)
        # Wide data is stored and counted first if it may have few columns in use, or few rows.
        count = known_rows(dataset.table.splits)
        is_known = width <= (ALWAYS_NARROW if layout.sparse else MAX_MATRIX_WIDTH if count is None else np.inf)
        most_rows, entries = _most_rows(needs, count, numeric, width), numeric + len(layout.categorical)
        if is_known and _takes_summary(choice, needs, width, entries, count or 0, most_rows):
            source, active = Source(dataset, partial(mapped_blocks, needs)), np.ones(width, bool)
            with _summary_engine(source, needs, layout, active, numeric, most_rows, name) as summary:
                yield summary
            return

    with dataset.stored(partial(compact_blocks, needs, None)) as blocks:
        found = blocks.aggregate(count_columns, merge_dicts, result_bytes=2**21)
        tally, entries_per_row = found["tally"], found["entries"] / max(found["tally"].rows, 1) / len(needs.maps)
        require_rows(tally, name)
        layout, active, used = _settle_columns(layout, needs, found.pop("used").mask(), name)
        numeric, width = int(active[: needs.maps[0].width(layout.width or 0)].sum()), int(active.sum())
        source = Source(blocks, partial(widened, used, numeric, width))
        most_rows = _most_rows(needs, tally.rows, numeric, width)
        if _takes_summary(choice, needs, width, entries_per_row, tally.rows, most_rows):
            with _summary_engine(source, needs, layout, active, numeric, most_rows, name) as summary:
                yield summary
            return
        affords, origin = _affords_matrix(needs, width, entries_per_row, tally.rows), np.zeros(width + 1)
        engine = BlockEngine(layout, needs.loss, tally, active, numeric, origin, source, affords, used, entries_per_row)
        with blas_threads(1):  # Idle BLAS threads spin, and would take cores from the next pass.
            engine.measure(needs.training, name)
            offsets = engine.large_offsets(needs.training[0])
            if not offsets.any():
                del offsets
                yield engine
                return

    shift = Shift.of(offsets)
    shift = shift._replace(columns=np.flatnonzero(used.mask())[shift.columns]) if used else shift
    with dataset.stored(partial(compact_blocks, needs, shift)) as blocks, blas_threads(1):
        engine = replace(engine, origin=offsets, source=source._replace(blocks=blocks))
        engine.measure(needs.training, name)
        yield engine


def _settle_columns(layout: Layout, needs: Needs, stored: Mask, name: str) -> tuple[Layout, Mask, UsedColumns | None]:
    """The layout with its width known, the active columns, and the same as they are numbered in stored blocks."""
    base = 0
    if layout.width is None:
        layout = with_indices(layout, stored, name)
        base = layout.index_base or 0
    width = layout.design_width(needs.maps[0])
    active = np.pad(stored[base : base + width], (0, max(base + width - len(stored), 0))) | needs.all_columns
    return layout, active, None if active.all() and not base else UsedColumns.of(np.pad(active, (base, 0)))


def with_indices(layout: Layout, seen: Mask, name: str) -> Layout:
    """Decide a LIBSVM data set's index base and width from all the indices seen in it."""
    require(seen.any(), f"{name} has no features")
    base = int(not seen[0]) if layout.index_base is None else layout.index_base
    width = len(seen) - int(seen[::-1].argmax()) - base
    return replace(layout, features=(layout.features[0]._replace(width=width),), index_base=base)


def with_known_width(dataset: Dataset) -> Dataset:
    """Read a LIBSVM data set through, for work that must know its width from the start."""
    if dataset.layout.width is not None:
        return dataset
    seen = dataset.aggregate(_count_raw, merge_dicts, result_bytes=2**21)["used"].mask()
    return replace(dataset, layout=with_indices(dataset.layout, seen, dataset.table.name))


def _count_raw(blocks: Iterator[Block]) -> dict[str, Any]:
    return count_columns(Compact.of(Mapped(0, block, Tally())) for block in blocks)
