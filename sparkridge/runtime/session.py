"""Start Spark quietly, ship this project's code to its executors, and run jobs that fail with a clear cause."""

import os
import re
import sys
import uuid
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Any

from py4j.protocol import Py4JError
from pyspark import InheritableThread, SparkConf, SparkContext
from pyspark.errors import PySparkException

from sparkridge.errors import SparkRidgeError
from sparkridge.runtime.dataset import T
from sparkridge.runtime.java import java_problem
from sparkridge.runtime.progress import Progress

PACKAGE = Path(__file__).parent.parent


@contextmanager
def spark_context(master: str | None = None) -> Iterator[SparkContext]:
    """The active context, left as it is, or else a quiet one that is stopped on the way out."""
    if active := SparkContext._active_spark_context:
        if master and master != active.master:
            raise SparkRidgeError(f"master {master} was asked for, but a session on {active.master} is active")
        yield active
        return
    with spark_errors():
        context = _start(master)
    try:
        yield context
    finally:
        # The accumulator server takes up to half a second to notice its end, and nothing need wait for that.
        if server := context._accumulatorServer:
            context._accumulatorServer = None  # type: ignore[assignment]
            Thread(target=server.shutdown, daemon=True).start()
        with suppress(Py4JError, OSError):  # Ctrl-C under spark-submit ends the JVM too.
            context.stop()


def _start(master: str | None) -> SparkContext:
    if "PYSPARK_GATEWAY_PORT" not in os.environ and not SparkContext._gateway:
        if problem := java_problem():
            raise SparkRidgeError(problem)
        if (master or "local").startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    conf = SparkConf().setIfMissing("spark.master", "local[*]")
    if master:
        conf.setMaster(master)
    # spark.log.level takes effect only after the first lines are out, so set logging up and silence it before.
    getattr(getattr(jvm.org.apache.spark.util, "Utils$"), "MODULE$").log()
    log4j = jvm.org.apache.logging.log4j
    log4j.core.config.Configurator.setRootLevel(log4j.Level.toLevel(conf.get("spark.log.level", "OFF")))
    conf.set("spark.ui.showConsoleProgress", "false").setAppName("sparkridge")
    if conf.get("spark.master", "").startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        conf.setIfMissing("spark.ui.enabled", "false").setIfMissing("spark.driver.host", "127.0.0.1")
    return SparkContext(conf=conf)


def ship(context: SparkContext, *modules: str) -> None:
    """Make the package and the given files importable on executors. Call it before building an RDD."""
    shipped = context._python_includes or []
    if "sparkridge.zip" not in shipped:
        archive = Path(context._temp_dir, "sparkridge.zip")
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as bundle:
            for source in PACKAGE.rglob("*.py"):
                bundle.write(source, source.relative_to(PACKAGE.parent))
        if PACKAGE.is_dir():  # Otherwise it was imported from an archive that Spark ships already.
            context.addPyFile(str(archive))
    for module in modules:
        if Path(module).is_file() and not any(name.endswith("/" + Path(module).name) for name in context.listFiles):
            context.addPyFile(module)


@contextmanager
def spark_errors() -> Iterator[None]:
    """Replace a JVM stack trace with the line that names its cause."""
    try:
        yield
    except (Py4JError, PySparkException) as error:
        raise SparkRidgeError(_cause(str(error))) from error


def _cause(trace: str) -> str:
    if module := re.search(r"No module named '([^'.]+)|(Pandas|PyArrow) >= \S+ must be installed", trace):
        return (
            f"the executors' Python lacks the package {(module[1] or module[2]).lower()}. "
            "Install requirements.txt on them, and name that Python in PYSPARK_PYTHON"
        )
    python = re.findall(r"^[\w.]*(?:Error|Exception|Invalid): (.+)", trace, re.MULTILINE)
    java = re.findall(r"^(?:Caused by)?: (.+)", trace, re.MULTILINE)
    return "Spark failed: " + (python[-1:] or java[-1:] or trace.splitlines() or [""])[0][:500]


def run_job(context: SparkContext, action: Callable[[], T], progress: Progress | None = None) -> T:
    """Run a Spark action on another thread, so that this one can show progress and take Ctrl-C cleanly."""
    tag = f"sparkridge-{uuid.uuid4().hex}"
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            context.addJobTag(tag)
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    InheritableThread(run, daemon=True).start()
    try:
        while not wait([outcome], timeout=0.5).done:
            if progress and progress.visible:
                progress.show(_fraction_done(context))
    except BaseException:
        with suppress(Py4JError, OSError):
            while not outcome.done():
                context.cancelJobsWithTag(tag)
                wait([outcome], timeout=0.5)
        raise
    with spark_errors():
        return outcome.result()


def _fraction_done(context: SparkContext) -> float:
    tracker = context.statusTracker()
    stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
    return sum(stage.numCompletedTasks for stage in stages) / max(sum(stage.numTasks for stage in stages), 1)
