"""From whatever the user passed as data to a Dataset on the right runtime. It has no layout yet."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparkridge.errors import SparkRidgeError
from sparkridge.locations import Location, shown
from sparkridge.options import Name, Reading
from sparkridge.readers.filesystems import CODEC_SUFFIXES, Absent, Filesystem, Unreachable, filesystem_of
from sparkridge.readers.formats import HoldsPickles, open_files
from sparkridge.readers.listing import list_files
from sparkridge.readers.memory import open_memory
from sparkridge.readers.text import NotText
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.threads import ThreadDataset


def is_spark_object(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.")


def _spark_is_running() -> bool:
    pyspark = sys.modules.get("pyspark")
    return "PYSPARK_GATEWAY_PORT" in os.environ or bool(pyspark and pyspark.SparkContext._active_spark_context)


@contextmanager
def open_dataset(
    data: Any, reading: Reading, label: Name | None = None, trust_pickles: bool = False
) -> Iterator[Dataset]:
    """`label` is a column that the data should have, which helps to tell a header from a row."""
    reading = Reading(**reading.reading())  # It travels to the tasks.
    with ExitStack() as stack:
        opener = _Opener(stack, stack.enter_context(closing(Progress(reading.progress))), reading, label, trust_pickles)
        if isinstance(data, str | os.PathLike):
            yield opener.path(Location.of(data), shown(data))
        elif is_spark_object(data):
            yield opener.spark_object(data)
        else:  # It is in this process's memory already, so sending it to Spark could only slow it down.
            yield ThreadDataset(open_memory(data), opener.progress)


@dataclass
class _Opener:
    stack: ExitStack
    progress: Progress
    reading: Reading
    label: Name | None
    trust_pickles: bool

    @cached_property
    def context(self) -> Any:
        from sparkridge.runtime.session import ship, spark_context

        context = self.stack.enter_context(spark_context(self.reading.master))
        ship(context)
        return context

    @property
    def wants_spark(self) -> bool:
        return bool(self.reading.master) or _spark_is_running()

    def path(self, place: Location, name: str) -> Dataset:
        if place.scheme and not place.in_cloud:
            return self._through_hadoop(place, name)
        try:
            return self._files(filesystem_of(place), place, name)
        except Unreachable as error:
            if not place.in_cloud or (isinstance(error, Absent) and not self.wants_spark):
                raise
            try:  # Hadoop may hold credentials, or know an endpoint, that Arrow doesn't.
                return self._through_hadoop(place, name)
            except Unreachable:
                raise error from None

    def _through_hadoop(self, place: Location, name: str) -> Dataset:
        from sparkridge.runtime.hadoop_filesystem import HadoopFiles

        try:
            filesystem = HadoopFiles(self.context, place)
        except (SparkRidgeError, OSError) as error:
            raise Unreachable(f"cannot read {name}: {error}") from None
        return self._files(filesystem, place, name)

    def _files(self, filesystem: Filesystem, place: Location, name: str) -> Dataset:
        listing = list_files(filesystem, place, name)
        try:
            table = open_files(listing, name, self.reading, self.label)
        except HoldsPickles:
            if not self.trust_pickles:
                raise
            uris = ",".join((place.root or "file://") + file.entry.path for file in listing.files)
            # Partitions, and so mini-batches, must not follow the cores.
            return self.spark_object(self.context.pickleFile(uris, minPartitions=1), name)
        except NotText:
            if not (filesystem.in_tasks and listing.files[0].name.endswith(CODEC_SUFFIXES)):
                raise
            return self._through_hadoop(place._replace(scheme=place.scheme or "file"), name)
        if not filesystem.in_tasks:
            from sparkridge.runtime.hadoop import delivered_by_spark

            return self.stack.enter_context(delivered_by_spark(table, self.progress, self.context, place.root))
        if not self.wants_spark:
            return ThreadDataset(table, self.progress)
        from sparkridge.runtime.spark_sources import FileDataset

        dataset = FileDataset(table, self.progress, self.context)
        if place.in_cloud:
            dataset.require_reachable(listing.files[0])
        return dataset

    def spark_object(self, data: Any, name: str = "the RDD") -> Dataset:
        from pyspark import RDD

        from sparkridge.runtime import spark_sources as sources

        if not (isinstance(data, RDD) or hasattr(data, "_jdf")):
            raise SparkRidgeError(
                f"{type(data).__module__} objects are not supported: pass a classic DataFrame or an RDD"
            )
        context = self.context
        if isinstance(data, RDD):
            return sources.RddDataset(sources.describe_rdd(data, name), self.progress, context, data)
        return sources.FrameDataset(sources.describe_frame(data, "the DataFrame"), self.progress, context, data)
