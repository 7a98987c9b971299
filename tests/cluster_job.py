"""Submitted to the test cluster: fits while executors and their files are taken away. Prints its findings as JSON."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

checkout, cluster, data = map(Path, sys.argv[1:])
sys.path.insert(0, str(checkout))

from pyspark.sql import SparkSession  # noqa: E402

import sparkridge  # noqa: E402
from sparkridge.engines.block_engine import BlockEngine  # noqa: E402
from sparkridge.runtime import spark_jobs  # noqa: E402

spark_jobs.BROADCAST_BYTES = 0
spark = SparkSession.builder.config("spark.log.level", "OFF").getOrCreate()
context, sums, found = spark.sparkContext, BlockEngine.sums, {"sabotaged": []}


def block_folders():
    return list(cluster.rglob("sparkridge-*"))


def delete_blocks():
    shutil.rmtree(block_folders()[0])


def kill_executor():
    def executor(_):
        from pathlib import Path

        return int(Path(f"/proc/{os.getppid()}/stat").read_text().rsplit(")")[-1].split()[1])

    os.kill(context.parallelize([0], 1).map(executor).first(), signal.SIGKILL)


def failure(action):
    try:
        action()
    except sparkridge.SparkRidgeError as error:
        return str(error)


found["importable"] = (
    context.parallelize([0]).map(lambda _: bool(__import__("importlib.util").util.find_spec("sparkridge"))).first()
)
for name, sabotage, source in (
    ("deleted", delete_blocks, data),
    ("killed", kill_executor, spark.read.csv(str(data), header=True, inferSchema=True)),
):
    passes = []

    def watched(self, *arguments, sabotage=sabotage, passes=passes, **keywords):
        passes.append(None)
        if len(passes) == 3:
            found["sabotaged"].append(len(block_folders()))
            sabotage()
        return sums(self, *arguments, **keywords)

    BlockEngine.sums = watched
    model = sparkridge.fit(source, reg_param=0.1, engine="block")
    found[name] = [*model.coefficients, model.intercept]
found["left"] = [*map(str, block_folders()), *context._jsc.getPersistentRDDs()]
found["left"] += [path.name for path in Path(context._temp_dir).iterdir() if path.suffix != ".zip"]

# /proc/self differs for each process, so this path leads to the data for the driver alone.
Path("here").symlink_to(data)
found["unseen"] = failure(lambda: sparkridge.fit("/proc/self/cwd/here"))
rows = context.parallelize([([1.0], 1.0)]).map(lambda row: __import__("absent_package") and row)
found["lacking"] = failure(lambda: sparkridge.fit(rows))
print(json.dumps(found))
