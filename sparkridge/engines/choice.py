"""Pick an engine by width, sparsity, loss and memory, and make its first passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkridge.engines.block_engine import BlockEngine, compact_blocks, mapped_blocks, survey
from sparkridge.engines.engine import Engine, Needs, require_rows
from sparkridge.engines.summary_engine import SummaryEngine, summary_bytes
from sparkridge.errors import require
from sparkridge.numerics.block import Block
from sparkridge.numerics.compact import Compact, Origin, UsedColumns, renumbered
from sparkridge.numerics.losses import SQUARED
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.subsets import Mask
from sparkridge.numerics.tally import Tally
from sparkridge.readers.roles import check_width
from sparkridge.readers.table import Layout
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.threads import blas_threads

AUTO_SUMMARY_BYTES = 2**28
MAX_AUTO_SUMMARY_WIDTH = 4000
# A summary costs width^2 multiply-adds a row at full speed. An iterative fit costs about this many for each entry.
PASSES_COST_PER_ENTRY = 4000
ALWAYS_NARROW = 512


def _takes_summary(choice: str, needs: Needs, width: int, entries_per_row: float) -> bool:
    if choice != "auto":
        return choice == "summary"
    fits = width <= MAX_AUTO_SUMMARY_WIDTH and summary_bytes(needs, width) <= AUTO_SUMMARY_BYTES
    wanted = needs.unpenalized or width <= ALWAYS_NARROW or width**2 <= PASSES_COST_PER_ENTRY * entries_per_row
    return needs.loss.name == SQUARED.name and fits and wanted


@contextmanager
def open_engine(dataset: Dataset, needs: Needs, choice: str = "auto") -> Iterator[Engine]:
    layout, name = dataset.layout, dataset.table.name
    if layout.width is not None:
        width = layout.design_width(needs.maps[0])
        check_width(width, name)
        # Sparse data is surveyed first, since only the columns in use count.
        if (width <= ALWAYS_NARROW or not layout.sparse) and _takes_summary(choice, needs, width, width):
            yield SummaryEngine.read(dataset, partial(mapped_blocks, needs), needs, layout, np.ones(width, bool), name)
            return

    with dataset.stored(partial(compact_blocks, needs, None)) as blocks:
        found = blocks.aggregate(survey, merge_dicts, result_bytes=2**21)
        require_rows(found["tally"], name)
        layout, active, used = _settle_columns(layout, needs, found["used"].mask(), name)
        width, entries_per_row = int(active.sum()), found["entries"] / found["tally"].rows / len(needs.maps)
        if _takes_summary(choice, needs, width, entries_per_row):
            yield SummaryEngine.read(blocks, partial(_widened, used, width), needs, layout, active, name)
            return
        engine = BlockEngine(layout, needs.loss, found["tally"], active, np.zeros(width + 1), blocks, used)
        engine.measure(needs.training, name)
        offsets = engine.large_offsets(needs.training[0])
        if not offsets.any():
            del offsets, found
            with blas_threads(1):  # Idle BLAS threads spin, and would take cores from the next pass.
                yield engine
            return

    shifted = np.flatnonzero(offsets[:-1])
    stored_columns = np.flatnonzero(used.mask())[shifted] if used else shifted
    with dataset.stored(
        partial(compact_blocks, needs, Origin(stored_columns, offsets[shifted], offsets[-1]))
    ) as blocks:
        engine = replace(engine, origin=offsets, blocks=blocks)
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
    seen = dataset.aggregate(_survey_raw, merge_dicts, result_bytes=2**21)["used"].mask()
    return replace(dataset, layout=with_indices(dataset.layout, seen, dataset.table.name))


def _survey_raw(blocks: Iterator[Block]) -> dict[str, Any]:
    return survey(map(Compact.of, blocks))


def _widened(used: UsedColumns | None, width: int, blocks: Iterator[Compact]) -> Iterator[tuple[int, Block, Tally]]:
    return ((block.feature_map, block.widened(width), block.tally) for block in renumbered(blocks, used))
