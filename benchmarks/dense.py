"""Races on dense data."""

import atexit
import json
import os
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyarrow.fs import copy_files
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import PolynomialExpansion, VectorAssembler
from pyspark.ml.functions import array_to_vector
from pyspark.ml.regression import LinearRegression
from pyspark.ml.tuning import CrossValidator
from pyspark.sql.functions import col

import sparkridge
from benchmarks import datasets
from benchmarks.race import Race, fit_cached, penalized_objective, session
from linear_regression import LinearRegressionModel
from sparkridge import cli

ROOT = Path(__file__).parent.parent
ROWS, WIDTH, LAMBDA = 10**6, 100, 1e-3
GRID = np.logspace(-6, 0, 10).tolist()
SCRATCH = tempfile.TemporaryDirectory()


def fit(data: Any, reg_param: Any = LAMBDA, **options: Any) -> Any:
    return sparkridge.fit(data, reg_param=reg_param, **options)


def normal_solver(t: Any, **params: Any) -> LinearRegression:
    session()
    return LinearRegression(regParam=LAMBDA * t.std(), solver="normal", **params)


def ridge_objective(x: Any, t: Any, reg_param: float = LAMBDA) -> Any:
    return penalized_objective(x, t, reg_param, scale=x.std(axis=0))


def read(path: Path, width: int = WIDTH) -> Any:
    """The files as a DataFrame of vectors."""
    names, reader = [f"x{i}" for i in range(width)], session().read
    if path.name.endswith("parquet"):
        rows = reader.parquet(str(path))
        return rows.withColumn("features", array_to_vector(col("features"))) if "float32" in path.name else rows
    schema = ", ".join(f"{name} double" for name in ["label", *names])
    rows = reader.csv(str(path), schema, header=True) if "csv" in path.name else reader.parquet(str(path))
    return VectorAssembler(inputCols=names, outputCol="features").transform(rows).select("label", "features")


def cached_frame(rows: int = ROWS, width: int = WIDTH) -> Any:
    frame = read(datasets.dense_files(rows, width, "parquet")).cache()
    frame.count()
    return frame


def from_files(kind: str, rows: int = ROWS, width: int = WIDTH, **layout: Any) -> Race:
    (x, t), path = datasets.dense(rows, width), datasets.dense_files(rows, width, kind, **layout)
    session()
    peer_fit = fit_cached if "csv" in kind else LinearRegression.fit
    return Race(lambda: fit(path), lambda: peer_fit(normal_solver(t), read(path, width)), ridge_objective(x, t))


def from_s3() -> Race:
    """Spark ML has no S3 client without more jars, so the peer is our own fit of the same files on the local disk."""
    (x, t), path = datasets.dense(ROWS, WIDTH), datasets.dense_files(ROWS, WIDTH, "parquet")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = import_module("tests.seaweed").s3_server(Path(sys.prefix, "seaweedfs/bin/weed"))
    os.environ.update(server.__enter__())
    atexit.register(server.__exit__, None, None, None)
    for part in path.iterdir():
        copy_files(str(part), f"s3://lake/dense/{part.name}")
    session()
    return Race(lambda: fit("s3://lake/dense"), lambda: fit(path), ridge_objective(x, t))


def quadratic() -> Race:
    (_, t), path = datasets.dense(ROWS, 12), datasets.dense_files(ROWS, 12, "parquet")
    session()
    expand = PolynomialExpansion(inputCol="features", outputCol="terms")
    return Race(
        lambda: fit(path, quadratic=True),
        lambda: normal_solver(t, featuresCol="terms").fit(expand.transform(read(path))),
        lambda model: float(np.linalg.norm(model.coefficients)),  # The two order their columns differently.
        tolerance=1e-6,
    )


def from_cached_frame(rows: int = ROWS, width: int = WIDTH) -> Race:
    (x, t), frame = datasets.dense(rows, width), cached_frame(rows, width)
    return Race(lambda: fit(frame), lambda: normal_solver(t).fit(frame), ridge_objective(x, t))


def selection_on_spark() -> Race:
    (x, t), frame = datasets.dense(ROWS, WIDTH), cached_frame()
    stage = normal_solver(t)
    maps: Any = [{stage.regParam: value * t.std()} for value in GRID]
    tuning = CrossValidator(
        estimator=stage, estimatorParamMaps=maps, evaluator=RegressionEvaluator(), numFolds=5, parallelism=2
    )
    # The folds differ, so the chosen lambdas may be neighbours on a flat curve.
    return Race(
        lambda: fit(frame, reg_param=GRID), lambda: tuning.fit(frame).bestModel, penalized_objective(x, t, 0), 1e-4
    )


def assignment_lbfgs() -> Race:
    (x, t), frame = datasets.dense(ROWS, WIDTH), cached_frame()

    def points_in(path: Path) -> Any:
        table = pq.read_table(path)
        pairs = zip(
            table["features"].combine_chunks().field("values").to_numpy(False), table["label"].to_pylist(), strict=True
        )
        return ((row.copy(), label) for row, label in pairs)

    parts = sorted(datasets.dense_files(ROWS, WIDTH, "parquet").iterdir())
    points = session().sparkContext.parallelize(parts, frame.rdd.getNumPartitions()).flatMap(points_in).cache()
    points.count()

    def ours() -> Any:
        model = LinearRegressionModel(LAMBDA, WIDTH, engine="auto")
        model.train_lbfgs(points, step=1, iterations=100)
        return SimpleNamespace(coefficients=model.w, intercept=0)

    peer = LinearRegression(
        regParam=LAMBDA * t.std(ddof=1), standardization=False, fitIntercept=False, solver="l-bfgs", maxIter=100, tol=0
    )
    return Race(ours, lambda: peer.fit(frame), penalized_objective(x, t, LAMBDA))


def scoring(rows: int = ROWS, width: int = WIDTH, ending: str = "") -> Race:
    (_, t), path, out = datasets.dense(rows, width), datasets.dense_files(rows, width, "parquet"), Path(SCRATCH.name)
    model = normal_solver(t).fit(read(path))
    fit(path).save(out / "model")

    def ours() -> Path:
        with open(os.devnull, "w") as silence, redirect_stdout(silence):
            cli.main(["predict", f"{out}/model", str(path), "--out", f"{out}/ours.parquet{ending}"])
        return out / "ours.parquet"

    def peer() -> Path:
        model.transform(read(path)).select("prediction").write.parquet(f"{out}/peer", mode="overwrite")
        return out / "peer"

    return Race(ours, peer, lambda written: float(np.square(pq.read_table(written)["prediction"]).mean()))


def search_against_one_lambda() -> Race:
    data = datasets.dense(50_000, 1000)
    chosen = sparkridge.fit(data).reg_param
    return Race(lambda: sparkridge.fit(data), lambda: fit(data, chosen), ridge_objective(*data, chosen))


def submit(*arguments: Any) -> str:
    command = [
        "spark-submit",
        "--conf",
        "spark.ui.enabled=false",
        "--conf",
        "spark.log.level=OFF",
        *map(str, arguments),
    ]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout


def from_cold() -> Race:
    (x, t), path, out = (
        datasets.dense(ROWS, WIDTH),
        datasets.dense_files(ROWS, WIDTH, "parquet"),
        f"{SCRATCH.name}/model",
    )

    def ours() -> Any:
        submit(ROOT / "sparkridge/__main__.py", "fit", path, "--reg-param", LAMBDA, "--out", out)
        return sparkridge.load(out)

    def peer() -> Any:
        printed = submit("--driver-memory", "4g", ROOT / "benchmarks/cold_job.py", path, LAMBDA * t.std())
        return SimpleNamespace(**json.loads(printed.splitlines()[-1]))

    return Race(ours, peer, ridge_objective(x, t))


def whole_script() -> Race:
    def write(folder: Path) -> None:
        subprocess.run([sys.executable, ROOT / "data/make_sample.py", "--rows", "100000", "--out", folder], check=True)

    folder = datasets.generated("reviews", write)
    data = "--train", folder / "train.parquet", "--test", folder / "test.parquet"
    script = ROOT / "train_linear_regression.py"
    return Race(
        lambda: submit(script, *data, "--out", SCRATCH.name), lambda: submit(ROOT / "benchmarks/cold_job.py"), None
    )


def command_help() -> Race:
    def python(*arguments: str) -> None:
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True, cwd=ROOT)

    return Race(lambda: python("-m", "sparkridge", "--help"), lambda: python("-c", "import argparse"), None)
