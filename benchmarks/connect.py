"""Our own fits on Spark Connect against classic Spark. Each side is a warm process, since one can't hold both."""

import atexit
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import sparkridge
from benchmarks import datasets
from benchmarks.race import Race, connect_session, session

ROWS = 10**6


def _fit(work: str, kind: str) -> Callable[[], Any]:
    spark = connect_session() if kind == "connect" else session()
    master = "sc://localhost" if kind == "connect" else None
    fit = partial(sparkridge.fit, reg_param=1e-3, master=master)
    if work in ("squared", "logistic"):
        return partial(fit, datasets.libsvm_files(ROWS, work), reg_param=1e-5, loss=work)
    path = datasets.claims_files(ROWS) if work == "claims" else datasets.dense_files(ROWS, 100, "parquet")
    if work != "frame":
        return partial(fit, path)
    frame = spark.read.parquet(str(path)).cache()
    frame.count()
    return partial(fit, frame)


def _side(work: str, kind: str) -> Callable[[], float]:
    command, pipe = [sys.executable, "-m", __name__, work, kind], subprocess.PIPE
    process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
    atexit.register(process.communicate)

    def once() -> float:
        print(file=process.stdin, flush=True)
        return float(next(line for line in process.stdout if line.startswith("norm")).split()[1])

    once()
    return once


def against_classic(work: str) -> Race:
    return Race(_side(work, "connect"), _side(work, "classic"), float, 1e-6)


if __name__ == "__main__":
    ready = _fit(*sys.argv[1:])
    for _ in sys.stdin:
        print("norm", np.linalg.norm(ready().coefficients), flush=True)
