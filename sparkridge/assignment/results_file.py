"""results.json: its version, the methods in it, and how it is read back."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sparkridge.errors import SparkRidgeError, require
from sparkridge.report.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SKY

VERSION = 1
METHODS = {
    "gd": ("Gradient descent", BLUE),
    "cg": ("Conjugate gradient", ORANGE),
    "lbfgs": ("L-BFGS", GREEN),
    "batch_lbfgs": ("Mini-batch L-BFGS", RED),
    "decaying_gd": ("Decaying-step descent", SKY),
    "divide": ("Divide and conquer", GREY),
    "local": ("Local updates", PURPLE),
}


@contextmanager
def opened_results(path: Path) -> Iterator[dict[str, Any]]:
    """An entry that the block finds absent or malformed is reported as damage."""
    try:
        results = json.loads(path.read_bytes())
        version = results.get("version", VERSION)
        require(version <= VERSION, f"{path} has format {version}, newer than {VERSION}; upgrade sparkridge")
        yield results
    except SparkRidgeError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SparkRidgeError(f"{path} is damaged, or is not a results.json ({error!r})") from None
