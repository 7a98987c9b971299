"""Each solver's passes and error on narrow and on wide data. Run it as: python -m benchmarks.solvers"""

from typing import Any

import sparkridge
from benchmarks import datasets
from benchmarks.race import penalized_objective

ROWS, LAMBDA = 200_000, 1e-3
SETTINGS: dict[str, Any] = {
    name: {"solver": name, "engine": "block"} for name in ("cg", "lbfgs", "gd", "divide", "local")
}
SETTINGS = {"auto": {}, **SETTINGS, "--rank 50": {"rank": 50}}


def main() -> None:
    inputs = [
        (datasets.dense_files(ROWS, 100, "parquet"), penalized_objective(*datasets.dense(ROWS, 100), LAMBDA)),
        (datasets.libsvm_files(ROWS, "squared"), penalized_objective(*datasets.sparse_rows(ROWS, "squared"), LAMBDA)),
    ]
    print("| Solver | Dense: passes | Dense: gap | Sparse: passes | Sparse: gap |")
    optima: dict[Any, float] = {}
    for name, options in SETTINGS.items():
        cells = []
        for path, objective in inputs:
            model = sparkridge.fit(path, reg_param=LAMBDA, standardize=False, progress=False, **options)
            gap = objective(model) / optima.setdefault(path, objective(model)) - 1
            cells += [str(model.report["passes"]), f"{gap:.0e}" if gap > 1e-14 else "0"]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
