"""From whatever the user passed as data to a Dataset on the right runtime. It has no layout yet."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import Location, shown
from sparkridge.options import Name, Reading
from sparkridge.readers.filesystems import CODEC_SUFFIXES, Absent, Filesystem, Unreachable, filesystem_of
from sparkridge.readers.formats import HoldsPickles, open_files
from sparkridge.readers.listing import list_files
from sparkridge.readers.memory import open_memory
from sparkridge.readers.table import Layout
from sparkridge.readers.text import NotText
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.java import is_submitted
from sparkridge.runtime.progress import Progress
from sparkridge.runtime.threads import ThreadDataset


def is_spark_object(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.")


@contextmanager
def open_dataset(
    data: Any, reading: Reading, label: Name | None = None, trust_pickles: bool = False, trained: Layout | None = None
) -> Iterator[Dataset]:
    """`label` is a column that the data should have, which helps to tell a header from a row.

    With the layout of a `trained` model, a Spark DataFrame is described without running a job.
    """
    reading = Reading(**reading.reading())  # It travels to the tasks.
    with ExitStack() as stack:
        opener = _Opener(
            stack, stack.enter_context(closing(Progress(reading.progress))), reading, label, trust_pickles, trained
        )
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
    trained: Layout | None

    @cached_property
    def cluster(self) -> Any:
        from sparkridge.runtime.session import open_cluster

        return self.stack.enter_context(open_cluster(self.reading.master))

    def wants_spark(self, place: Location) -> bool:
        """A Connect server is on another machine, as a rule, so a path stays here unless a master is named."""
        if self.reading.master or is_submitted():
            return True
        if "pyspark" not in sys.modules:
            return False
        from sparkridge.runtime.session import active_session, is_connect

        return bool(session := active_session()) and (place.in_cloud or not is_connect(session))

    def path(self, place: Location, name: str) -> Dataset:
        if place.scheme and not place.in_cloud:
            return self._through_hadoop(place, name)
        try:
            return self._files(filesystem_of(place), place, name)
        except Unreachable as error:
            if not place.in_cloud or (isinstance(error, Absent) and not self.wants_spark(place)):
                raise
            try:  # Hadoop may hold credentials, or know an endpoint, that Arrow doesn't.
                return self._through_hadoop(place, name)
            except Unreachable:
                raise error from None

    def _through_hadoop(self, place: Location, name: str) -> Dataset:
        try:
            if not hasattr(self.cluster, "context"):
                raise SparkRidgeError(f"on Spark Connect, pass it as a DataFrame, such as spark.read.parquet({name!r})")
            from sparkridge.runtime.hadoop_filesystem import HadoopFiles

            filesystem = HadoopFiles(self.cluster.context, place)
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
            return self.spark_object(self.cluster.context.pickleFile(uris, minPartitions=1), name)
        except NotText:
            if not (filesystem.in_tasks and listing.files[0].name.endswith(CODEC_SUFFIXES)):
                raise
            return self._through_hadoop(place._replace(scheme=place.scheme or "file"), name)
        if not filesystem.in_tasks:
            from sparkridge.runtime.hadoop import delivered_by_spark

            return self.stack.enter_context(delivered_by_spark(table, self.progress, self.cluster, place.root))
        if not self.wants_spark(place):
            return ThreadDataset(table, self.progress)
        from sparkridge.runtime.spark_sources import FileDataset

        dataset = FileDataset(table, self.progress, self.cluster)
        if place.in_cloud:
            dataset.require_reachable(listing.files[0])
        return dataset

    def spark_object(self, data: Any, name: str = "the RDD") -> Dataset:
        from sparkridge.runtime.session import cluster_of
        from sparkridge.runtime.spark_frames import FrameDataset, describe_frame
        from sparkridge.runtime.spark_sources import RddDataset, describe_rdd

        kinds = {kind.__name__ for kind in type(data).__mro__}
        is_frame = "DataFrame" in kinds and not type(data).__module__.startswith("pyspark.pandas")
        require(
            is_frame or "RDD" in kinds, f"{type(data).__module__} objects are not supported: pass a DataFrame or an RDD"
        )
        if is_frame:
            return FrameDataset(
                describe_frame(data, self.trained), self.progress, cluster_of(data, self.reading.master), data
            )
        cluster = cluster_of(data, self.reading.master)
        return RddDataset(describe_rdd(data, name), self.progress, cluster, data)
