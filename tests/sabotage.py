"""Fit and predict while a test cluster's executors and their files are taken away, on classic Spark or on Connect."""

import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

import sparkridge
from sparkridge.cli import main
from sparkridge.engines.block_engine import BlockEngine
from sparkridge.model import predictions


def executor_finder():
    def executor():  # Nested, so that it is pickled whole. A worker's parent is a daemon, whose parent is the executor.
        return int(Path(f"/proc/{os.getppid()}/stat").read_text().rsplit(")")[-1].split()[1])

    return executor


def block_folders(cluster):
    return [path for path in cluster.rglob("sparkridge-*") if path.is_dir()]


def kill_an_executor(spark):
    from pyspark.sql.functions import udf

    os.kill(spark.range(1).select(udf(executor_finder(), "long")()).first()[0], signal.SIGKILL)


def sabotaged_fits(spark, cluster, data, master=None):
    """For each kind of harm: the coefficients and the intercept, and how many executors had blocks when it was done."""
    frame, found, sums = spark.read.csv(str(data), header=True, inferSchema=True), {}, BlockEngine.sums

    def lose_blocks_and_replan():
        spark.conf.set("spark.sql.files.minPartitionNum", 1)
        spark.conf.set("spark.sql.files.openCostInBytes", 1)
        shutil.rmtree(block_folders(cluster)[0])

    for name, source, harm in (
        ("files, blocks deleted", data, lambda: shutil.rmtree(block_folders(cluster)[0])),
        ("frame, executor killed", frame.repartition(5), lambda: kill_an_executor(spark)),
        ("frame, blocks deleted", frame, lose_blocks_and_replan),
        ("files, executor killed", data, lambda: kill_an_executor(spark)),
    ):
        seen = []

        def watched(self, *arguments, harm=harm, seen=seen, **keywords):
            seen.append(len(block_folders(cluster)))
            if len(seen) == 2:
                harm()
            return sums(self, *arguments, **keywords)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(BlockEngine, "sums", watched)
            model = sparkridge.fit(source, reg_param=0.1, engine="block", master=master)
        found[name] = [*model.coefficients, model.intercept], seen[1]
    for key in ("minPartitionNum", "openCostInBytes"):
        spark.conf.unset(f"spark.sql.files.{key}")
    return found


def sabotaged_prediction(model, data, folder, *flags):
    """The first task to have written its part kills its executor before it can report that."""
    write, executor, marker = predictions._write_parts, executor_finder(), folder.with_name("killed")

    def dying(*arguments):
        from sparkridge.model.predictions import _write_parts

        counts = _write_parts(*arguments)
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return counts
        os.kill(executor(), signal.SIGKILL)

    predictions._write_parts = dying
    try:
        main(["predict", str(model), str(data), "--out", f"{folder}/", *flags])
    finally:
        predictions._write_parts = write
    assert marker.exists()
    return pd.read_parquet(folder)["prediction"].tolist()
