"""Find the Spark that is running, or start one."""

import os
import socket
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import pyspark
from pyspark.sql import SparkSession

from sparkridge.errors import SparkRidgeError, option, require
from sparkridge.runtime.classic import Classic
from sparkridge.runtime.cluster import Cluster, quietly, spark_errors
from sparkridge.runtime.connect import Connect
from sparkridge.runtime.java import is_submitted, java_problem

CONNECT, CONNECT_PORT, CONNECT_SECONDS = "sc://", 15002, 10
MODE = "SPARK_CONNECT_MODE_ENABLED"
OWNER = "spark.sparkridge.owner"  # Tells a context that we started from one that was there.

_started: list[Any] = []  # The context that we started, while it is in use.


def is_connect(thing: Any) -> bool:
    """For a session or a DataFrame."""
    return type(thing).__module__.startswith("pyspark.sql.connect")


def active_session() -> Any:
    with suppress(SparkRidgeError, AttributeError), spark_errors():
        session = SparkSession.active()
        if is_connect(session) or session.sparkContext.applicationId:  # A session outlives a stopped context.
            return session
    return None


def _require_master(master: str | None, context: Any) -> None:
    require(
        not master or master == context.master,
        f"master {master} was asked for, but a session on {context.master} is active",
    )


def cluster_of(data: Any, master: str | None) -> Cluster:
    """The one that holds a DataFrame or an RDD."""
    if is_connect(data):
        return Connect(data.sparkSession)
    context = data.sparkSession.sparkContext if hasattr(data, "sparkSession") else data.context
    _require_master(master and master.partition(";")[0], context)
    return Classic(context)


@contextmanager
def open_cluster(master: str | None = None) -> Iterator[Cluster]:
    """The active one, left as it is, or else a quiet one that is stopped on the way out."""
    if master.startswith(CONNECT) if master else is_connect(active_session()):
        with _connect_session(master) as session:
            yield Connect(session)
    else:
        with spark_context(master, f"{option('master', master) if master else 'it'} needs") as context:
            yield Classic(context)


@contextmanager
def _connect_session(url: str | None) -> Iterator[Any]:
    active, address = active_session(), urlsplit((url or "").partition(";")[0])  # A token may follow.
    if is_connect(active) and address.hostname in (None, active.client.host):
        yield active
        return
    require(not active, f"{CONNECT}{address.hostname} was asked for, but another session is active")
    try:  # The client would go on trying for ten minutes.
        socket.create_connection((address.hostname or "", address.port or CONNECT_PORT), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise SparkRidgeError(f"cannot reach Spark Connect at {address.netloc}: {error}") from None
    with ExitStack() as stack:
        if MODE not in os.environ:  # PySpark sets it, and would then refuse this process a classic session.
            stack.callback(os.environ.pop, MODE, None)
        try:
            with spark_errors():
                session = SparkSession.builder.remote(str(url)).create()
        except (ImportError, SparkRidgeError) as error:
            if isinstance(error.__cause__ or error, ImportError):
                raise SparkRidgeError("Spark Connect needs 'pip install pyspark[connect]'") from None
            # PySpark's own message may quote the token.
            raise SparkRidgeError(f"the address should read {CONNECT}HOST:PORT/;NAME=VALUE;NAME=VALUE") from None
        stack.callback(session.stop)
        yield session


def require_jvm(needer: str, instead: str, data: Any = None) -> None:
    """`needer` ends in a verb, as in "the stages need"."""
    has_jvm = hasattr(pyspark, "SparkContext") and not is_connect(active_session() if data is None else data)
    require(has_jvm, f"{needer} classic Spark, with its JVM and RDDs, which Spark Connect lacks; use {instead}")


@contextmanager
def spark_context(
    master: str | None,
    needer: str,
    instead: str = f"{CONNECT}HOST:PORT, no master, or the whole of PySpark",
    is_whole_program: bool = False,
) -> Iterator[Any]:
    """A whole program's context is left to spark-submit, which stops it a second sooner than PySpark does."""
    require_jvm(needer, instead)
    from pyspark import SparkConf, SparkContext

    with spark_errors():
        settings = {} if _started or active_session() else _quiet_settings(master) | {OWNER: uuid.uuid4().hex}
        context = SparkContext.getOrCreate(SparkConf().setAll(list(settings.items())))
    if not settings or context.getConf().get(OWNER, "") != settings[OWNER]:
        _require_master(master, context)
        yield context
        return
    if str(context.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = sys.executable
    _started.append(context)
    try:
        yield context
    finally:
        _started.remove(context)
        if not (is_whole_program and is_submitted()):
            with quietly():
                context.stop()


def _quiet_settings(master: str | None) -> dict[str, str]:
    """But for any that spark-submit was given."""
    given = _submitted_settings() if is_submitted() else {}
    if not is_submitted() and (problem := java_problem()):
        raise SparkRidgeError(problem)
    defaults = {"spark.log.level": "OFF"}
    if (master or given.get("spark.master", "local")).startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        defaults |= {"spark.ui.enabled": "false"} | ({"spark.driver.host": "127.0.0.1"} if master or given else {})
    ours = {"spark.app.name": "sparkridge", "spark.ui.showConsoleProgress": "false"}
    return (
        {key: given.get(key, value) for key, value in defaults.items()}
        | ours
        | ({"spark.master": master} if master else {})
    )


@cache
def _submitted_settings() -> dict[str, str]:
    """SparkConf sees them only once a context exists. Under spark-submit this joins the JVM that is running."""
    from pyspark.java_gateway import launch_gateway

    gateway = launch_gateway()
    try:
        keys = ("spark.master", "spark.log.level", "spark.ui.enabled", "spark.driver.host")
        look_up = gateway.jvm.System.getProperty
        return {key: value for key in keys if (value := look_up(key))}
    finally:
        gateway.close()
