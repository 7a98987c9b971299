"""Time and memory as the data grows. Run it as: python -m benchmarks.scale

Memory is the peak of anonymous resident memory, which leaves out mapped files. It is read from /proc, so on Linux.
"""

import os
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import sparkridge
from benchmarks import datasets
from benchmarks.race import timed

CASES: dict[str, Any] = {
    "400k x 2^20": {"rows": 400_000, "parts": 4},
    "4M x 2^20": {"rows": 4_000_000, "parts": 40},
    "1M x 2^24 in 200 partitions": {"rows": 10**6, "bits": 24, "parts": 200},
    "the same, uniform columns": {"rows": 10**6, "bits": 24, "parts": 200, "uniform": True},
}


def _family(pid: int, depth: int = 0) -> list[tuple[int, int]]:
    """The depth and the megabytes of a process and its descendants."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        children = [
            int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in task.read_text().split()
        ]
        own = int(status.split("RssAnon:")[1].split()[0]) // 1024
    except (OSError, IndexError):  # It has just ended.
        return []
    return [(depth, own), *(member for child in children for member in _family(child, depth + 1))]


def _watch(peaks: Counter[str]) -> None:
    while True:
        family = _family(os.getpid())
        driver, workers = (
            sum(size for depth, size in family if depth <= 1),
            [size for depth, size in family if depth > 1],
        )
        peaks |= Counter(python=family[0][1], driver=driver, task=max(workers, default=0))
        time.sleep(0.05)


def measure(name: str) -> None:
    from pyspark.sql import SparkSession

    spark = (
        SparkSession.builder.master("local[*]")
        .config(map={"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false", "spark.driver.memory": "600m"})
        .getOrCreate()
    )
    path = datasets.libsvm_files(loss="squared", **CASES[name])
    data: Any = path
    if "bits" in CASES[name]:
        spark.conf.set("spark.sql.files.openCostInBytes", str(2**27))  # A partition for each file.
        data = spark.read.format("libsvm").option("numFeatures", 2**24).load(str(path))
        assert data.rdd.getNumPartitions() == 200
    sparkridge.fit(next(path.iterdir()), reg_param=1, tolerance=1, progress=False)  # Starts the Python workers.
    peaks: Counter[str] = Counter()
    threading.Thread(target=_watch, args=(peaks,), daemon=True).start()
    seconds, model = timed(lambda: sparkridge.fit(data, reg_param=1e-4, solver="cg", tolerance=1e-4, progress=False))
    assert model.report["converged"]
    used, passes = int((model.coefficients != 0).sum()), model.report["passes"]
    print(f"| {name} | {used:,} | {passes} | {seconds:.1f} | {peaks['python']} | {peaks['driver']} | {peaks['task']} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        print(
            "| Data | Columns in use | Passes | Seconds | Driver's Python, MB | With the JVM, MB | A task, MB |",
            flush=True,
        )
        for case, shape in CASES.items():
            datasets.libsvm_files(loss="squared", **shape)
            subprocess.run([sys.executable, "-m", "benchmarks.scale", case], check=True)
