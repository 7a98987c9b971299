"""Each loss and penalty on each table, with no options and then at the chosen lambda, against the fastest peer.

python -m benchmarks.sweep [TABLE | LOSS ...]
"""

import multiprocessing
import resource
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from joblib import parallel_config

import sparkridge
from benchmarks.peers import objective_of, peers, tried
from benchmarks.race import best_time, timed
from benchmarks.tables import TABLES, labels_for

LOSSES = ("squared", "logistic", "poisson", "gamma", "tweedie")
PATIENCE = 2  # A peer is given up once it has taken so many times as long as ours without reaching our objective.
WARMING_SECONDS, MEMORY_BYTES = 0.5, 10 * 2**30
GAP = 1e-4  # A peer whose objective is this far above ours, relatively, stopped too early to count.


def _within(seconds: float | None, action: Callable[[], Any]) -> tuple[float, Any] | None:
    """Time it in a copy of this process, since a compiled solver can't be interrupted."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        with warnings.catch_warnings(action="ignore"), parallel_config("threading"):
            sender.send(timed(action))
            sender.send(best_time(action))

    process: Any = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    sender.close()
    try:
        first = receiver.recv() if receiver.poll(seconds) else None
        return receiver.recv() if first and first[0] < 1.5 else first
    finally:
        process.kill()
        process.join()


def race(x: Any, t: Any, loss: str, share: float, reg_param: float | None = None) -> tuple[str, float]:
    """Two cells of the table, and the lambda."""
    found: Any = _within(None, partial(sparkridge.fit, (x, t), reg_param=reg_param, loss=loss, l1_ratio=share))
    ours, model = found
    objective, ways = objective_of(x, t, loss, share, model.reg_param), peers(x, t, loss, share, tried(model))
    best, verdict = PATIENCE * ours, f"over {PATIENCE}x" if ways else "no peer"
    for name, action in ways.items():
        if not (found := _within(best + WARMING_SECONDS, action)):
            continue
        gap = objective(found[1]) / objective(model) - 1
        if gap < -1e-9:
            raise SystemExit(f"{name} ends {-gap:.1e} lower than ours")
        # After a search the peer's lambda may be a neighbour of ours, and its objective then higher.
        if found[0] < best and (reg_param is None or gap < GAP):
            best, verdict = found[0], f"{found[0] / ours:.2g}x {name}"
    return f"{ours:.2g} | {verdict}{', not converged' * (not model.report['converged'])}", model.reg_param


def main(names: list[str]) -> None:
    tables, losses = ([name for name in names if name in known] or list(known) for known in (TABLES, LOSSES))
    print("| Table | Loss | Penalty | No options, s | Ratio | One lambda, s | Ratio |")
    sparkridge.fit(TABLES["flights"](), reg_param=1)  # Imports all that a fit needs.
    for table in tables:
        x, amount = TABLES[table]()
        for loss in losses:
            for share, penalty in ((0, "ridge"), (1, "lasso")):
                search, reg_param = race(x, t := labels_for(amount, loss), loss, share)
                print(
                    f"| {table} | {loss} | {penalty} | {search} | {race(x, t, loss, share, reg_param)[0]} |", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:])
