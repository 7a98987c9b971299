"""The lecture's communication-saving step: optimize inside each partition, then average the results."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from sparkridge.engines.block_engine import BlockEngine
from sparkridge.errors import option, require
from sparkridge.numerics.compact import Compact
from sparkridge.numerics.design import Matrix
from sparkridge.numerics.losses import Loss
from sparkridge.numerics.merging import Additive
from sparkridge.numerics.objective import Objective, evaluate
from sparkridge.numerics.sums import loss_sums, view_weights
from sparkridge.optimize.driver import Run, Vector, lock_step

# Makes the run for an objective and a starting point. It is sent to the workers.
LocalRun = Callable[[Objective, Vector], Run]


@dataclass
class _WeightedPoints(Additive):
    weight: Vector
    total: Matrix
    partitions: int


def average_local_runs(
    engine: BlockEngine,
    objectives: Sequence[Objective],
    starts: Sequence[Vector],
    make_run: LocalRun,
    shards: int = 1,
    exact: bool = False,
) -> tuple[list[Vector], int]:
    """One round of communication: the partitions' results, weighted by their rows, and the number of partitions.

    `shards` deals each partition's rows to so many smaller ones. `exact` runs need a partition to have an optimum.
    """
    arguments = objectives, starts, make_run, engine.loss, shards, exact
    sums = engine.aggregate(_run_locally, *arguments, vectors=4 * len(starts), merge=operator.add)
    return list(sums.total / sums.weight[:, None]), sums.partitions


def _run_locally(
    blocks: Iterator[Compact],
    objectives: Sequence[Objective],
    starts: Sequence[Vector],
    make_run: LocalRun,
    loss: Loss,
    shards: int,
    exact: bool,
) -> _WeightedPoints:
    sums = _WeightedPoints(np.zeros(len(starts)), np.zeros((len(starts), len(starts[0]))), 0)
    for _, group in groupby(blocks, key=lambda block: block.partition):
        partition = list(group)
        for shard in range(shards):
            own = [block.take(block.positions % shards == shard) for block in partition] if shards > 1 else partition
            weights, terms = np.zeros(len(starts)), np.zeros((len(starts), 2))
            for block in own:
                mine, columns = view_weights(block, [objective.view for objective in objectives])
                weights[mine] += columns.sum(axis=0)
                terms[mine] += columns.T @ np.column_stack(loss.baseline_terms(block.t, 0.0))
            require(
                not exact or all(np.isfinite(loss.baseline(*pair)) for pair in terms[weights > 0]),
                f"a partition has {loss.no_baseline}, so {option('solver', 'divide')} can't solve it; use auto",
            )
            runs = {i: make_run(objectives[i], starts[i]) for i in np.flatnonzero(weights).tolist()}
            sums_at = partial(loss_sums, own, loss=loss)
            lock_step(list(runs.values()), partial(evaluate, sums_at))
            for i, run in runs.items():
                sums.total[i] += weights[i] * run.history.w
            sums.weight += weights
            sums.partitions += bool(runs)
    return sums
