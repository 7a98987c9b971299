"""Independent answers in plain NumPy, and ways to write test files."""

import io
import os
import subprocess
import sys
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sparkridge.cli import main

ROOT = Path(__file__).parent.parent
FORMAT_1 = ROOT / "tests/format-1"  # Saved by release 0.1.0, from synthetic inputs.


def ridge(x, t, reg_param, intercept=True, standardize=False, weights=None):
    """(w, b) by least squares on the system with the penalty as extra rows."""
    weights = np.ones(len(t)) if weights is None else weights
    shares = weights / weights.sum()
    scale = np.sqrt(shares @ (x - shares @ x) ** 2) if standardize else np.ones(x.shape[1])
    x_mean, t_mean = (shares @ x, shares @ t) if intercept else (np.zeros(x.shape[1]), 0)
    rows = np.vstack([(x - x_mean) * np.sqrt(shares)[:, None], np.sqrt(reg_param) * np.diag(scale)])
    w = np.linalg.lstsq(rows, np.append((t - t_mean) * np.sqrt(shares), np.zeros(len(scale))))[0]
    return w, t_mean - x_mean @ w


def cost_grad(x, t, w, reg_param):
    errors = x @ w - t
    return errors @ errors / (2 * len(t)) + reg_param / 2 * w @ w, x.T @ errors / len(t) + reg_param * w


def dense_bfgs(pairs, size):
    """The inverse Hessian that BFGS builds from (s, y) pairs, as a matrix."""
    inverse = np.eye(size) * ((pairs[-1][0] @ pairs[-1][1]) / (pairs[-1][1] @ pairs[-1][1]) if pairs else 1)
    for s, y in pairs:
        left = np.eye(size) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    return inverse


def assert_model(model, w, b, tolerance=1e-9):
    size = max(np.abs(w).max(), 1e-3)
    np.testing.assert_allclose(model.coefficients, w, rtol=tolerance, atol=tolerance * size)
    np.testing.assert_allclose(model.intercept, b, rtol=tolerance, atol=tolerance * size)


def assert_same(model, other, tolerance=1e-9):
    assert model.reg_param == other.reg_param
    assert_model(model, other.coefficients, other.intercept, tolerance)


def csv_text(x, t, header=True):
    names = [",".join([*(f"x{i}" for i in range(x.shape[1])), "label"])] * header
    return "\n".join([*names, *(",".join(map(repr, row)) for row in np.column_stack([x, t]).tolist())]) + "\n"


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_tree(folder, files):
    """Each text has / between its lines."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder / name, text.replace(" / ", "\n") + "\n")
    return folder


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)  # Undated, since test ids hold it.
    return buffer.getvalue()


def coefficients(model):
    return {name: round(float(w), 8) for name, w in zip(model.feature_names, model.coefficients, strict=True)}


def hadoop_uri(path):
    """A scheme that only Hadoop knows. conftest.py mounts it."""
    return f"viewfs://lake/root{path}"


def write_parquet(path, x, t, row_group_size=None):
    pq.write_table(pa.table({"label": t, "features": list(x)}), path, row_group_size=row_group_size)
    return path


def libsvm_text(x, t, base=1):
    rows = zip(t.tolist(), x.tolist(), strict=True)
    return "".join(
        f"{label!r} {' '.join(f'{j + base}:{v!r}' for j, v in enumerate(row) if v)}\n" for label, row in rows
    )


def cli(*arguments):
    main([str(argument) for argument in arguments])


def run(*command, **options):
    return subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=240, **options)


def run_python(*arguments, environment=(), **options):
    return run(sys.executable, *arguments, env=os.environ | {"PYTHONPATH": str(ROOT)} | dict(environment), **options)


POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def policies(loss, rows=400, seed=0):
    """A synthetic table whose label suits the loss. `shift` is the logarithm of `years`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.normal(40, 10, rows), "a": random.normal(size=rows)})
    frame = frame.assign(b=frame["a"] + random.normal(0, 0.5, rows), zone=random.choice(list("nsw"), rows))
    frame = frame.assign(years=random.uniform(0.2, 2, rows), w=random.integers(1, 4, rows))
    frame["shift"] = np.log(frame["years"])
    margin = (frame["age"] - 40) / 20 + frame["a"] / 3 + (frame["zone"] == "s") / 2 + frame["shift"]
    counts = random.poisson(np.exp(margin))
    labels = {
        "squared": margin + random.normal(size=rows),
        "logistic": 1.0 * (margin > random.logistic(size=rows)),
        "poisson": counts,
        "gamma": random.gamma(2, np.exp(margin)),
        "tweedie": random.gamma(2 * counts),
    }
    return frame.assign(label=labels[loss])


def slopes(loss, margin, t):
    """Of half the unit deviance, in the margin."""
    if loss in POWERS:
        return (np.exp(margin) - t) * np.exp(margin) ** (1 - POWERS[loss])
    return (1 / (1 + np.exp(-margin)) if loss == "logistic" else margin) - t


@contextmanager
def peak_bytes():
    peak = []
    tracemalloc.start()
    yield peak
    peak.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
