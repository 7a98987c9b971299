"""From whatever the user passed as data to a Dataset on the right runtime."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from sparkridge.errors import SparkRidgeError
from sparkridge.readers.files import is_pickle_file, list_parts, open_files
from sparkridge.readers.memory import open_memory
from sparkridge.readers.roles import Name
from sparkridge.readers.table import Layout, Table
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.threads import ThreadDataset


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_uri(data: Any) -> bool:
    return is_path(data) and "://" in os.fspath(data)


def is_spark_object(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.")


def _spark_is_running() -> bool:
    pyspark = sys.modules.get("pyspark")
    return "PYSPARK_GATEWAY_PORT" in os.environ or bool(pyspark and pyspark.SparkContext._active_spark_context)


@dataclass(frozen=True)
class Reading:
    """How to read, apart from the columns' roles."""

    master: str | None = None
    header: bool | None = None
    known_name: Name | None = None  # Helps to tell a header from data.
    numbered: bool = False
    progress: bool = False
    trust_pickles: bool = False

    def needs_spark(self, data: Any) -> bool:
        """Arrays are in this process's memory already, so sending them to Spark could only slow them down."""
        return is_spark_object(data) or _is_uri(data) or (is_path(data) and bool(self.master or _spark_is_running()))


@contextmanager
def open_dataset(data: Any, assign: Callable[[Table], Layout], reading: Reading) -> Iterator[Dataset]:
    with closing(Progress(reading.progress)) as progress:
        if not reading.needs_spark(data):
            table = (
                open_files(os.fspath(data), reading.header, reading.known_name) if is_path(data) else open_memory(data)
            )
            yield ThreadDataset(table, assign(table), reading.numbered, progress)
            return
        from sparkridge.runtime.session import ship, spark_context

        with spark_context(reading.master) as context:
            ship(context)
            kind, table, *source = _spark_source(context, data, reading)
            yield kind(table, assign(table), reading.numbered, progress, context, *source)


def _spark_source(context: Any, data: Any, reading: Reading) -> tuple[Any, ...]:
    """The class of Dataset, the table, and what else that class needs."""
    from pyspark import RDD

    from sparkridge.runtime import spark_sources as sources

    if isinstance(data, RDD):
        return sources.RddDataset, sources.describe_rdd(data, "the RDD"), data
    if not is_path(data):
        if not hasattr(data, "_jdf"):
            raise SparkRidgeError(
                f"{type(data).__module__} objects are not supported: pass a classic DataFrame or an RDD"
            )
        return sources.FrameDataset, sources.describe_frame(data, "the DataFrame"), data
    name = os.fspath(data)
    if _is_uri(name):
        from sparkridge.runtime import hadoop

        if not (reading.trust_pickles and hadoop.holds_pickles(context, name)):
            return sources.FrameDataset, *hadoop.open_uri(
                context, name, reading.header, reading.known_name, reading.numbered
            )
        pickles = name
    elif reading.trust_pickles and is_pickle_file(parts := list_parts(name)):
        pickles = ",".join(f"file://{part}" for part in parts)
    else:
        return sources.FileDataset, open_files(name, reading.header, reading.known_name)
    rdd = context.pickleFile(pickles, minPartitions=1)  # Partitions, and so mini-batches, must not follow the cores.
    return sources.RddDataset, sources.describe_rdd(rdd, name), rdd
