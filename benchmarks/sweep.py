"""Each loss and penalty on each table, with default options and then at the chosen lambda, against the fastest peer.

python -m benchmarks.sweep [TABLE | LOSS ...]
"""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import sparkridge
from benchmarks.peers import as_matrix, peers, standardized
from benchmarks.race import penalized_objective, timed
from benchmarks.tables import TABLES, labels_for

LOSSES = ("squared", "logistic", "poisson", "gamma", "tweedie")
PATIENCE = 3  # A peer is given up once it has taken so many times as long as ours, and a second more.
GAP = 1e-4  # A peer whose objective is this far above ours, relatively, stopped too early to count.


class Result(NamedTuple):
    peer: str
    ours: float
    theirs: float
    is_bound: bool  # No peer finished in time.


def best_time(action: Callable[[], Any]) -> tuple[float, Any]:
    """The best of the runs that fit in a second, up to five."""
    runs, end = [timed(action)], time.perf_counter() + 1
    while len(runs) < 5 and time.perf_counter() + runs[0][0] < end:
        runs.append(timed(action))
    return min(seconds for seconds, _ in runs), runs[-1][1]


def _within(seconds: float, action: Callable[[], Any]) -> tuple[float, Any] | None:
    """In a copy of this process, since compiled solvers can't be interrupted."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run() -> None:
        sender.send(timed(action))
        sender.send(best_time(action))

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    try:
        first = receiver.recv() if receiver.poll(seconds) else None
        return receiver.recv() if first and first[0] < 1 else first
    finally:
        process.kill()


def race(table: str, loss: str, share: float, reg_param: Any = None, patience: float = PATIENCE) -> tuple[Result, Any]:
    x, amount = TABLES[table]()
    t = labels_for(amount, loss)
    ours, model = best_time(partial(sparkridge.fit, (x, t), reg_param=reg_param, loss=loss, l1_ratio=share))
    assert model.report["converged"]
    lambdas = model.report["selection"]["reg_params"] if "selection" in model.report else [reg_param]
    scale = np.pad(scale := standardized(x)[1][1], (0, len(model.coefficients) - len(scale)), constant_values=1)
    objective = penalized_objective(as_matrix(x), t, model.reg_param, loss, share, scale)
    best = Result("any", ours, patience * ours + 1, True)
    for name, action in peers(x, t, loss, share, lambdas).items():
        # After a search the lambdas may be neighbours on a flat curve, so only one lambda's objective is compared.
        if (found := _within(best.theirs + 0.5, action)) and found[0] < best.theirs:
            if lambdas[1:] or objective(found[1]) <= objective(model) * (1 + GAP):
                best = Result(name, ours, found[0], False)
    return best, model


def sweep(tables: list[str], losses: list[str]) -> Iterator[str]:
    for table in tables:
        for loss in losses:
            for share, penalty in ((0, "ridge"), (1, "lasso")):
                search, model = race(table, loss, share)
                cells = [
                    f"{one.ours:.2g} | {'over ' * one.is_bound}{one.theirs / one.ours:.2g}x {one.peer}"
                    for one in (search, race(table, loss, share, model.reg_param)[0])
                ]
                yield f"| {table} | {loss} | {penalty} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Table | Loss | Penalty | No options, s | Against | One lambda, s | Against |")
    chosen = ([name for name in sys.argv[1:] if name in names] or list(names) for names in (TABLES, LOSSES))
    for line in sweep(*chosen):
        print(line, flush=True)
