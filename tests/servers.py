"""Spark's servers, each in its own process on loopback. Their Python has the dependencies, but not this project."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

SETTINGS = ["driver.host=127.0.0.1", "ui.enabled=false", "cores.max=2", "scheduler.minRegisteredResourcesRatio=1"]
CONF = [word for setting in SETTINGS for word in ("--conf", f"spark.{setting}")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(text, log):
    deadline = time.monotonic() + 120
    while text not in log.read_text():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)


@contextmanager
def started(programs, folder, name, *command):
    """`programs` is the bin folder of an environment that has pyspark. Yields the log."""
    (folder / name).mkdir()
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": str(programs / "python"),
        "SPARK_LOCAL_DIRS": str(folder / name),
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
    }
    with (folder / f"{name}.log").open("w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment, cwd=folder)
    try:
        yield folder / f"{name}.log"
    finally:
        process.terminate()
        process.wait()


@contextmanager
def standalone(programs, folder):
    """A master and two workers, with separate local directories. Yields the URL."""
    port, deploy, host = free_port(), "org.apache.spark.deploy", ["--host", "127.0.0.1", "--webui-port", 0]
    url = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(name, role, *arguments):
            command = programs / "spark-class", f"{deploy}.{role}", *host, *arguments
            return stack.enter_context(started(programs, folder, name, *command))

        wait_for("ALIVE", start("master", "master.Master", "--port", port))
        size = "--cores", 1, "--memory", "1g"
        for log in [start(name, "worker.Worker", *size, "--work-dir", folder / name / "work", url) for name in "ab"]:
            wait_for("Successfully registered", log)
        yield url


@contextmanager
def connect_server(programs, folder):
    """On such a cluster. Yields the URL."""
    port, server = free_port(), "org.apache.spark.sql.connect.service.SparkConnectServer"
    binding = [f"--conf=spark.connect.grpc.binding.{setting}" for setting in ("address=127.0.0.1", f"port={port}")]
    with standalone(programs, folder) as master:
        command = programs / "spark-submit", "--master", master, *CONF, *binding, "--class", server, "spark-internal"
        with started(programs, folder, "connect", *command) as log:
            wait_for("Spark Connect server started", log)
            yield f"sc://127.0.0.1:{port}"
