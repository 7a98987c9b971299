"""Submitted to the test cluster: fits while executors and their files are taken away. Prints its findings as JSON."""

import json
import sys
from pathlib import Path

checkout, cluster, data = map(Path, sys.argv[1:])
sys.path.insert(0, str(checkout))

import sabotage  # noqa: E402
from pyspark.sql import SparkSession  # noqa: E402

import sparkridge  # noqa: E402
from sparkridge.runtime import classic, spark_blocks  # noqa: E402

classic.BROADCAST_BYTES = spark_blocks.DRIVER_BYTES = 0
spark = SparkSession.builder.config("spark.log.level", "OFF").getOrCreate()
context, found = spark.sparkContext, {}


def failure(action):
    try:
        action()
    except sparkridge.SparkRidgeError as error:
        return str(error)


found["importable"] = (
    context.parallelize([0]).map(lambda _: bool(__import__("importlib.util").util.find_spec("sparkridge"))).first()
)
found["fits"] = sabotage.sabotaged_fits(spark, cluster, data)
found["left"] = [*map(str, sabotage.block_folders(cluster)), *context._jsc.getPersistentRDDs()]
found["left"] += [path.name for path in Path(context._temp_dir).iterdir()]
sparkridge.fit(data, reg_param=0.1).save("model")
found["predictions"] = sabotage.sabotaged_prediction("model", data, Path("scored").resolve())

# /proc/self differs for each process, so this path leads to the data for the driver alone.
Path("here").symlink_to(data)
found["unseen"] = failure(lambda: sparkridge.fit("/proc/self/cwd/here"))
rows = context.parallelize([([1.0], 1.0)]).map(lambda row: __import__("absent_package") and row)
found["lacking"] = failure(lambda: sparkridge.fit(rows))
print(json.dumps(found))
