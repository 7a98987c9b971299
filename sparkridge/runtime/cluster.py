"""What tasks need of Spark. `classic.py` gives it with RDDs, and `connect.py` with DataFrames."""

import atexit
import importlib.util
import os
import pickle
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel, TaskContext, cloudpickle
from pyspark.sql import types

from sparkridge.errors import SparkRidgeError
from sparkridge.runtime.dataset import STREAM_BYTES, Merge, T
from sparkridge.runtime.progress import Progress

PACKAGE = Path(__file__).parent.parent
COLLECT_BYTES = 2**27  # More than this in all is merged on executors, in a tree, and then comes in pieces.
PIECE_BYTES = 2**23  # Of a pickled result, in one row of a DataFrame.
# A row's position is its partition's number above these bits, and its offset below, as Spark's own ids are.
OFFSET_BITS = 33

PartitionFunction = Callable[[Iterator[Any]], Iterable[Any]]


@dataclass
class Outcome:
    """A task's result. Bad input comes back as a value, which Spark neither retries nor wraps in a stack trace."""

    values: list[Any] = field(default_factory=list)  # One, or none.
    error: SparkRidgeError | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], *arguments: Any) -> "Outcome":
        try:
            return cls([function(*arguments)])
        except SparkRidgeError as error:
            return cls(error=error)

    def merged(self, other: "Outcome", merge: Merge[Any]) -> "Outcome":
        values = self.values + other.values
        return Outcome([reduce(merge, values)] if values else [], self.error or other.error)

    def checked(self) -> "Outcome":
        if self.error:
            raise self.error
        return self

    def result(self) -> Any:
        return self.checked().values[0]


class Parts(ABC):
    """A lazy collection of objects, in numbered partitions."""

    @property
    @abstractmethod
    def count(self) -> int:
        """Of the partitions, or about their most."""

    @abstractmethod
    def map(self, function: Callable[[int, Iterator[Any]], Iterable[Any]]) -> "Parts":
        """`function` gets each partition's number and its objects."""

    @abstractmethod
    def coalesce(self, count: int) -> "Parts":
        """Fewer partitions, each made of some that are near each other."""

    @abstractmethod
    def merged_in_threes(self, merge: Merge[Any]) -> "Parts":
        """A third as many partitions, each with one object or none."""

    @abstractmethod
    def cached(self) -> AbstractContextManager["Parts"]: ...

    @abstractmethod
    def pinned(self) -> AbstractContextManager["Parts"]:
        """The same, with partitions that hold the same rows in every job, whatever happens to the cores."""

    @abstractmethod
    def collect(self, progress: Progress | None = None, only: Sequence[int] | None = None) -> list[Any]: ...

    @abstractmethod
    def in_order(self, progress: Progress, is_small_and_ordered: bool) -> Iterator[Any]:
        """Its objects, few at a time. Each is a place in the input, and an outcome that holds bytes."""

    def gathered(self, merge: Merge[Any], result_bytes: int, progress: Progress) -> Outcome:
        """The merged value of partitions that hold outcomes."""

        def combine(left: Outcome, right: Outcome) -> Outcome:
            return left.merged(right, merge)

        parts = self
        while parts.count > 4 and parts.count * result_bytes > COLLECT_BYTES:
            parts = parts.merged_in_threes(combine)
        is_large = parts.count * result_bytes > COLLECT_BYTES
        return reduce(
            combine, parts._one_by_one(progress) if is_large else parts.collect(progress), Outcome()
        ).checked()

    def _one_by_one(self, progress: Progress) -> Iterator[Any]:
        """In pieces, since the JVM holds all that is collected several times over."""

        def placed(number: int, results: Iterator[Any]) -> Iterator[Any]:
            for i, (piece, is_last) in enumerate(pieces_of(results)):
                yield (number, i, is_last), Outcome([piece])

        pieces = self.map(placed).in_order(progress, is_small_and_ordered=False)
        return results_of((outcome.result(), place[-1]) for place, outcome in pieces)


class Cluster(ABC):
    """A running Spark that has this package's code."""

    name: str
    is_local: bool  # Its executors are known to see what this process sees.

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many tasks run at once."""

    @abstractmethod
    def parallelize(self, items: Sequence[Any]) -> Parts:
        """A partition for each."""

    @abstractmethod
    def map_batches(self, frame: Any, function: PartitionFunction, is_pinned: bool = False) -> Parts:
        """Whatever `function` generates from each partition's Arrow batches. A cached frame's are pinned."""

    @abstractmethod
    def shared(self, value: T) -> AbstractContextManager[Callable[[], T]]:
        """A function that gives `value` inside tasks."""


def scratch_folders() -> list[str]:
    """The executor's own, which Spark removes when the executor ends."""
    return os.environ["SPARK_LOCAL_DIRS"].split(",")


def partition_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


@contextmanager
def cached(data: Any, level: StorageLevel = StorageLevel.MEMORY_ONLY) -> Iterator[Any]:
    """Cache an RDD or a DataFrame for a while, unless its owner has."""
    with spark_errors():
        is_ours = not data.is_cached and data.persist(level) is not None
    try:
        yield data
    finally:
        if is_ours:
            with quietly():
                data.unpersist(blocking=True)


def result_rows(frame: Any, function: PartitionFunction) -> Any:
    """A DataFrame of what `function` generates from each partition's batches, pickled. `results_of` reads it."""

    def run(batches: Iterator[Any]) -> Iterator[Any]:
        for number, (piece, is_last) in enumerate(pieces_of(function(batches)), partition_number() << 32):
            yield pa.record_batch({"piece": pa.array([piece], pa.binary()), "last": [is_last], "number": [number]})

    fields = {"piece": types.BinaryType(), "last": types.BooleanType(), "number": types.LongType()}
    return frame.mapInArrow(run, types.StructType([types.StructField(*pair) for pair in fields.items()]))


def pieces_of(results: Iterable[Any]) -> Iterator[tuple[bytes, bool]]:
    """Each result pickled and cut up, and whether a piece is its last."""
    for result in results:
        data = memoryview(pickle.dumps(result, protocol=5))
        for start in range(0, len(data), PIECE_BYTES):
            yield bytes(data[start : start + PIECE_BYTES]), start + PIECE_BYTES >= len(data)


def results_of(rows: Iterable[Sequence[Any]]) -> Iterator[Any]:
    """The inverse of `pieces_of`. A large result waits on disk, so that memory holds it only once."""
    with tempfile.SpooledTemporaryFile(STREAM_BYTES) as spool:
        for piece, is_last, *_ in rows:
            spool.write(piece)
            if is_last:
                spool.seek(0)
                yield pickle.load(spool)
                spool.seek(0)


@cache
def package_archive() -> Path | None:
    """This package as a zip, named after its content. None if it was imported from one, which Spark ships already."""
    if not PACKAGE.is_dir():
        return None
    sources = {path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))}
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="sparkridge-code-"), ignore_errors=True)
    archive = Path(folder, f"sparkridge-{zlib.crc32(b''.join(sources.values())):08x}.zip")
    with zipfile.ZipFile(archive, "w") as bundle:
        for name, code in sources.items():
            bundle.writestr(zipfile.ZipInfo(name), code)
    return archive


def carrying_the_package(function: Callable[..., T]) -> Callable[..., T]:
    """For a streaming query, which on Connect runs in a copy of the session that lacks the shipped code.

    The result is pickled by value, and names nothing of this package until it has made that importable.
    """
    if not (archive := package_archive()):
        return function
    name, code, pickled, loaded = archive.name, archive.read_bytes(), cloudpickle.dumps(function), list[Any]()

    def carrying(*arguments: Any) -> Any:
        if not importlib.util.find_spec("sparkridge"):
            sys.path.append(
                path := os.path.join(tempfile.mkdtemp(dir=os.environ["SPARK_LOCAL_DIRS"].split(",")[0]), name)
            )
            Path(path).write_bytes(code)
        loaded[:] = loaded or [pickle.loads(pickled)]
        return loaded[0](*arguments)

    return carrying


@contextmanager
def spark_errors() -> Iterator[None]:
    """Replace Spark's stack trace with the line that names its cause."""
    try:
        yield
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("py4j", "pyspark", "grpc"):  # Each may be absent.
            raise
        raise SparkRidgeError(_cause(str(error))) from error


@contextmanager
def quietly() -> Iterator[None]:
    """For cleaning up, when Spark may be gone: Ctrl-C under spark-submit ends the JVM too."""
    with suppress(SparkRidgeError, OSError), spark_errors():
        yield


def _cause(trace: str) -> str:
    if module := re.search(r"No module named '([^'.]+)|(Pandas|PyArrow) >= \S+ must be installed", trace):
        return (
            f"the executors' Python lacks the package {(module[1] or module[2]).lower()}. "
            "Install requirements/core.txt on them, and name that Python in PYSPARK_PYTHON"
        )
    python = re.findall(r"^[\w.]*(?:Error|Exception|Invalid): (.+)", trace, re.MULTILINE)
    java = re.findall(r"^(?:Caused by)?: (.+)", trace, re.MULTILINE)
    return "Spark failed: " + (python[-1:] or java[-1:] or trace.strip().splitlines() or [""])[0][:500]
