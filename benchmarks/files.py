"""Time and peak memory of whole commands, as files and rows grow tenfold."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import datasets

# A process's peak counts its parent's memory at the fork, so the command starts from a small one.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"


def measure(work: str, *arguments: str | os.PathLike[str]) -> None:
    start = time.perf_counter()
    command = [sys.executable, "-c", PEAK, sys.executable, "-m", "sparkridge", *arguments]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    print(f"| {work} | {time.perf_counter() - start:.2f} | {int(printed.split()[-1]) >> 10} |", flush=True)


def main() -> None:
    print("| Work | Seconds | Peak memory, MB |")
    with tempfile.TemporaryDirectory() as folder:
        model, clicks, out = Path(folder, "model"), Path(folder, "other"), Path(folder, "p.csv")
        for kind in ("csv", "parquet"):
            for parts in (400, 4000):
                data = datasets.dense_files(250 * parts, 10, kind, parts)
                measure(f"`fit`, {parts:,} {kind} files of 250 x 10", "fit", data, "--out", model)
        for parts in (1000, 4000):
            data = datasets.dense_files(250 * parts, 10, "csv", parts, binary=True)
            measure(f"`fit`, logistic, {parts:,} csv files", "fit", data, "--loss", "logistic", "--out", clicks)
        measure("`predict` with that model, 4,000 csv files", "predict", clicks, data, "--out", out)
        for rows in (10**6, 10**7):
            measure(f"`fit`, claims of {rows:,} rows in Parquet", "fit", datasets.claims_files(rows), "--out", clicks)
        for rows in (10**6, 10**7):
            data = datasets.dense_files(rows, 10, "csv.gz", 1)
            measure(
                f"`predict`, one gzipped CSV of {rows:,} x 10", "predict", model, data, "--keep", "label", "--out", out
            )


if __name__ == "__main__":
    main()
