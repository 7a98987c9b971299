"""Pick an engine by width, sparsity, loss and memory, and make its first passes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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
from sparkridge.runtime.dataset import WORKING_BYTES, Dataset
from sparkridge.runtime.threads import blas_threads

# A square matrix of the columns costs width^2 multiply-adds a row. An iterative fit costs this many for each entry.
PASSES_COST_PER_ENTRY = 4000
ALWAYS_NARROW = 512


def _pays_for_a_matrix(width: int, entries_per_row: float, narrow: int = ALWAYS_NARROW) -> bool:
    return width <= narrow or (width <= MAX_MATRIX_WIDTH and width**2 <= PASSES_COST_PER_ENTRY * entries_per_row)


def _blas_for(width: int) -> AbstractContextManager[None]:
    """On small matrices, BLAS's threads spend longer waiting for each other than they save."""
    return blas_threads(1) if width <= ALWAYS_NARROW else nullcontext()


def _takes_summary(choice: str, needs: Needs, width: int, entries_per_row: float) -> bool:
    if choice != "auto":
        return choice == "summary"
    fits = width <= MAX_MATRIX_WIDTH and summary_bytes(needs.views, width) <= WORKING_BYTES
    return needs.loss.quadratic and fits and (needs.unpenalized or _pays_for_a_matrix(width, entries_per_row))


@contextmanager
def open_engine(dataset: Dataset, needs: Needs, choice: str = "auto") -> Iterator[Engine]:
    layout, name = dataset.layout, dataset.table.name
    if layout.width is not None:
        numeric, width = needs.maps[0].width(layout.width), layout.design_width(needs.maps[0])
        check_width(width, name)
        # Sparse data is stored and counted first, since only the columns in use matter.
        is_known = width <= ALWAYS_NARROW or not layout.sparse
        if is_known and _takes_summary(choice, needs, width, numeric + len(layout.categorical)):
            source = Source(dataset, partial(mapped_blocks, needs))
            with _blas_for(width):
                yield SummaryEngine.read(source, needs, layout, np.ones(width, bool), numeric, name)
            return

    with dataset.stored(partial(compact_blocks, needs, None)) as blocks:
        found = blocks.aggregate(count_columns, merge_dicts, result_bytes=2**21)
        tally, entries_per_row = found["tally"], found["entries"] / max(found["tally"].rows, 1) / len(needs.maps)
        require_rows(tally, name)
        layout, active, used = _settle_columns(layout, needs, found.pop("used").mask(), name)
        numeric, width = int(active[: needs.maps[0].width(layout.width or 0)].sum()), int(active.sum())
        source = Source(blocks, partial(widened, used, numeric, width))
        if _takes_summary(choice, needs, width, entries_per_row):
            with _blas_for(width):
                yield SummaryEngine.read(source, needs, layout, active, numeric, name)
            return
        affords = _pays_for_a_matrix(
            width, entries_per_row, MAX_MATRIX_WIDTH if needs.unpenalized else 2 * ALWAYS_NARROW
        )
        origin = np.zeros(width + 1)
        engine = BlockEngine(layout, needs.loss, tally, active, numeric, origin, source, affords, used, entries_per_row)
        engine.measure(needs.training, name)
        offsets = engine.large_offsets(needs.training[0])
        if not offsets.any():
            del offsets
            with blas_threads(1):  # Idle BLAS threads spin, and would take cores from the next pass.
                yield engine
            return

    shift = Shift.of(offsets)
    shift = shift._replace(columns=np.flatnonzero(used.mask())[shift.columns]) if used else shift
    with dataset.stored(partial(compact_blocks, needs, shift)) as blocks:
        engine = replace(engine, origin=offsets, source=source._replace(blocks=blocks))
        engine.measure(needs.training, name)
        with blas_threads(1):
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
