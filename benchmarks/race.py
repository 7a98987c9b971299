"""Time ours and a peer in turn, and check that they end at the same objective."""

import os
import statistics
import time
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import SparkSession
from scipy.special import xlogy
from sklearn.model_selection import PredefinedSplit

from sparkridge.numerics.subsets import Folds

REPEATS = 3
# A side that takes longer than this is timed once, since warming up no longer matters.
SLOW_SECONDS = 30
SETTINGS: dict[str, Any] = {
    "spark.driver.memory": "10g",
    "spark.log.level": "OFF",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
_LOSSES = {
    "squared": lambda margin, t: (margin - t) ** 2 / 2,
    "logistic": lambda margin, t: np.logaddexp(0, margin) - t * margin,
    "poisson": lambda margin, t: np.exp(margin) - t - t * margin + xlogy(t, t),
    "gamma": lambda margin, t: margin - np.log(t) + t * np.exp(-margin) - 1,
    "tweedie": lambda margin, t: 2 * np.exp(margin / 2) + 2 * t * np.exp(-margin / 2) - 4 * np.sqrt(t),
}


class Race(NamedTuple):
    """Each side returns its outcome, and `objective` turns that into a number, outside the timing."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    objective: Callable[[Any], float] | None
    tolerance: float = 1e-9
    note: str = ""


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = action()
    return time.perf_counter() - start, outcome


def best_time(action: Callable[[], Any], seconds: float = 0.7) -> tuple[float, Any]:
    """The best of the runs that start within so many seconds, up to five."""
    end, runs = time.perf_counter() + seconds, [timed(action)]
    while len(runs) < 5 and time.perf_counter() < end:
        runs.append(timed(action))
    return min(own for own, _ in runs), runs[-1][1]


def run_race(race: Race) -> tuple[float, float]:
    """The median seconds of ours and of the peer, after a first run of each to warm up."""
    times: tuple[list[float], list[float]] = [], []
    outcomes = [None, None]
    for _ in range(1 + REPEATS):
        for side, action in enumerate((race.ours, race.peer)):
            if len(times[side]) != 1 or times[side][0] < SLOW_SECONDS:
                seconds, outcomes[side] = timed(action)
                times[side].append(seconds)
    if race.objective:
        ours, peer = map(race.objective, outcomes)
        if not abs(ours - peer) <= race.tolerance * abs(peer):
            raise SystemExit(f"the objectives differ: ours is {ours!r}, and the peer's {peer!r}")
    return statistics.median(times[0][1:] or times[0]), statistics.median(times[1][1:] or times[1])


def fit_cached(stage: Any, frame: Any) -> Any:
    """Spark ML reads its input twice, so caching pays when that is text."""
    try:
        return stage.fit(frame.cache())
    finally:
        frame.unpersist(blocking=True)


def penalized_objective(
    x: Any, t: Any, reg_param: float, loss: str = "squared", l1_ratio: float = 0, scale: Any = 1
) -> Callable[[Any], float]:
    """The objective of anything with coefficients and an intercept, in plain NumPy."""

    def objective(model: Any) -> float:
        w = model.coefficients
        w = w.toArray() if hasattr(w, "toArray") else np.pad(w, (0, x.shape[1] - len(w)))
        penalty = l1_ratio * abs(scale * w).sum() + (1 - l1_ratio) / 2 * np.square(scale * w).sum()
        return float(_LOSSES[loss](x @ w + model.intercept, t).mean() + reg_param * penalty)

    return objective


def same_folds(rows: int) -> Any:
    """Our default folds, for a peer."""
    return PredefinedSplit(Folds(0, 5).groups(np.arange(rows), None))


@cache
def connect_session() -> SparkSession:
    """Connect's client, of a server with the same settings in this process's JVM. Use one kind in a process."""
    builder = SparkSession.builder.remote("local[*]").config("spark.connect.grpc.binding.address", "127.0.0.1")
    with warnings.catch_warnings(action="ignore"):  # That the session can't change what the server has just been given.
        return builder.config(map=SETTINGS).getOrCreate()


@cache
def session() -> SparkSession:
    """The warm session that both sides share. Its tasks fill the cores, so BLAS in the JVM gets one thread."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    spark = SparkSession.builder.master("local[*]").config(map=SETTINGS).getOrCreate()
    del os.environ["OPENBLAS_NUM_THREADS"]
    jvm: Any = spark._jvm
    print("Spark ML's BLAS:", jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName(), flush=True)
    return spark
