"""Redraw Question 8's figure from results.json, without Spark."""

import argparse
import json
from pathlib import Path

from sparkridge.errors import SparkRidgeError, exit_on_error
from sparkridge.outputs import check_outputs
from sparkridge.report.convergence import RESULTS_VERSION, convergence_figure
from sparkridge.report.style import save_figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the results.json of train_linear_regression.py")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: convergence.png beside the results")
    arguments = parser.parse_args()
    out = arguments.out or arguments.results.with_name("convergence.png")
    check_outputs([out], [arguments.results])
    try:
        results = json.loads(arguments.results.read_bytes())
        version = results.get("version", RESULTS_VERSION)
        figure = convergence_figure(results) if version <= RESULTS_VERSION else None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SparkRidgeError(f"{arguments.results} is damaged, or is not a results.json ({error!r})") from None
    if figure is None:
        raise SparkRidgeError(
            f"{arguments.results} has format {version}, newer than {RESULTS_VERSION}; upgrade sparkridge"
        )
    save_figure(figure, out)
    print(f"Wrote {out}")


if __name__ == "__main__":
    with exit_on_error():
        main()
