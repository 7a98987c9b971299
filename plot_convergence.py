"""Question 8's figure. Run it on a results.json to draw the figure again, without Spark."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sparkridge.assignment.digits import last_digit
from sparkridge.assignment.results_file import METHODS, opened_results
from sparkridge.errors import exit_on_error
from sparkridge.outputs import check_outputs
from sparkridge.report.style import panels, save_figure


def convergence_figure(results: dict[str, Any]) -> Figure:
    """Each method at its best step: the objective, and beside it what is left above the optimum."""
    figure, (objective_axis, gap_axis) = panels(2)
    optimum = results["closed_form"]["objective"]
    for name, method in results["methods"].items():
        if costs := method["history"]:
            title, colour = METHODS[name]
            label = f"{title}, step {method['best_step']:g}"
            look = {"color": colour, "marker": "o", "markersize": 4, "markevery": [len(costs) - 1]}
            objective_axis.semilogy(optimum + gaps(costs, optimum), label=label, **look)
            gap_axis.semilogy(gaps(costs, optimum), **look)
    objective_axis.axhline(optimum, color="black", linestyle="--", linewidth=1, label=f"Optimum, {optimum:.6g}")

    objective_axis.set(title="Objective", ylabel="$E(w_k)$")
    objective_axis.legend(edgecolor="none", framealpha=0.9)
    low, high = objective_axis.get_ylim()
    if low > 1e-2 and high < 1e4:
        objective_axis.yaxis.set_major_formatter("{x:g}")
    gap_axis.set(title="Gap to the optimum", ylabel="$E(w_k) - E(w^*)$")
    for axis in (objective_axis, gap_axis):
        axis.set_xlabel("Iteration $k$")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return figure


def gaps(costs: list[float], optimum: float) -> Any:
    """A log axis has no zero, so a gap too small for the report's tables is drawn at their last digit."""
    return np.maximum(np.array(costs) - optimum, last_digit(optimum, start=costs[0]))


def communication_figure(results: dict[str, Any]) -> Figure:
    """For --lecture: the same gaps, against rounds of communication."""
    figure, (axis,) = panels(1, width=8)
    one_round_each = {name: results["methods"][name] for name in ("gd", "cg", "lbfgs")}
    for name, method in (one_round_each | results["lecture"]["methods"]).items():
        if costs := method["history"]:
            title, colour = METHODS[name]
            look = {"color": colour, "marker": "o", "markersize": 5, "markevery": [len(costs) - 1]}
            axis.semilogy(gaps(costs, results["closed_form"]["objective"]), label=title, **look)
    axis.set(title="Gap to the optimum", xlabel="Rounds of communication", ylabel="$E(w) - E(w^*)$")
    figure.legend(frameon=False, loc="outside right center")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "results", type=lambda name: Path(name).expanduser(), help="the results.json of train_linear_regression.py"
    )
    parser.add_argument("--out", metavar="FILE", help="default: convergence.png beside the results")
    arguments = parser.parse_args()
    out = arguments.out or arguments.results.with_name("convergence.png")
    check_outputs([out], [arguments.results])
    with opened_results(arguments.results) as results:
        figure = convergence_figure(results)
    save_figure(figure, out)
    print(f"Wrote {out}")


if __name__ == "__main__":
    with exit_on_error():
        main()
