"""Check for the Java that Spark needs. The Makefile runs this file before any package is installed."""

import os
import re
import subprocess
import sys


def is_submitted() -> bool:
    """Under spark-submit, a JVM is there already."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def java_problem() -> str | None:
    java = os.path.join(os.environ["JAVA_HOME"], "bin", "java") if os.environ.get("JAVA_HOME") else "java"
    try:
        answer = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    except OSError:
        answer = ""
    version = re.search(r'version "(?:1\.)?(\d+)', answer)
    if version and int(version[1]) >= 17:
        return None
    found = f"Java {version[1]}" if version else "none"
    return (
        f"Spark needs Java 17 or newer, and found {found} as '{java}': "
        "run 'sudo apt install default-jre-headless' or 'brew install openjdk@17', or set JAVA_HOME"
    )


if __name__ == "__main__":
    sys.exit(java_problem())
