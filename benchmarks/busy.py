"""A few default fits, alone and then beside a busy loop on each core. Run it as: python -m benchmarks.busy"""

import subprocess
import sys
from functools import partial

import sparkridge
from benchmarks import datasets
from benchmarks.race import best_time
from benchmarks.tables import TABLES, labels_for
from sparkridge.runtime.threads import CORES

CASES = TABLES | {"10k x 2,500": partial(datasets.dense, 10_000, 2500)}
WORKS = [
    ("ames", "squared"),
    ("wide", "squared"),
    ("square", "squared"),
    ("square", "logistic"),
    ("flights", "logistic"),
]


def main() -> None:
    print("| Table | Loss | Alone, s | Busy, s | Times as long |")
    for table, loss in [*(work for work in WORKS if work[0] in CASES), ("10k x 2,500", "squared")]:
        x, amount = CASES[table]()
        fit = partial(
            sparkridge.fit, (x, labels_for(amount, loss)), loss=loss, reg_param=0.01 if "k x" in table else None
        )
        alone = best_time(fit, seconds=3)[0]
        loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(CORES)]
        try:
            busy = best_time(fit, seconds=3)[0]
        finally:
            for loop in loops:
                loop.kill()
        print(f"| {table} | {loss} | {alone:.2g} | {busy:.2g} | {busy / alone:.1f} |", flush=True)


if __name__ == "__main__":
    main()
