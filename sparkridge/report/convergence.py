"""Question 8's figure, and the same comparison by rounds of communication."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sparkridge.report.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SKY, panels

RESULTS_VERSION = 1
METHODS = {
    "gd": ("Gradient descent", BLUE),
    "cg": ("Conjugate gradient", ORANGE),
    "lbfgs": ("L-BFGS", GREEN),
    "batch_lbfgs": ("Mini-batch L-BFGS", RED),
    "decaying_gd": ("Decaying-step descent", SKY),
    "divide": ("Divide and conquer", GREY),
    "local": ("Local updates", PURPLE),
}


def _gaps(history: list[float], optimum: float) -> Any:
    """Gaps below the objective's own rounding are drawn at that level."""
    return np.maximum(np.array(history) - optimum, 1e-16 * max(optimum, 1e-14 * history[0]) or 1e-300)


def convergence_figure(results: dict[str, Any]) -> Figure:
    figure, (objective, gap) = panels(2)
    optimum = results["closed_form"]["objective"]
    for name, method in results["methods"].items():
        if history := method["history"]:
            title, colour = METHODS[name]
            look = {"color": colour, "marker": "o", "markersize": 4, "markevery": [len(history) - 1]}
            objective.semilogy(
                optimum + _gaps(history, optimum), label=f"{title}, step {method['best_step']:g}", **look
            )
            gap.semilogy(_gaps(history, optimum), **look)
    objective.axhline(optimum, color="black", linestyle="--", linewidth=1, label=f"Optimum, {optimum:.6g}")
    objective.set(title="Objective", ylabel="$E(w_k)$")
    low, high = objective.get_ylim()
    if low > 1e-2 and high < 1e4:
        objective.yaxis.set_major_formatter("{x:g}")
    objective.legend(frameon=False)
    gap.set(title="Gap to the optimum", ylabel="$E(w_k) - E(w^*)$")
    for axis in (objective, gap):
        axis.set_xlabel("Iteration $k$")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return figure


def communication_figure(results: dict[str, Any]) -> Figure:
    figure, (axis,) = panels(1, width=8)
    one_round_each = {name: results["methods"][name] for name in ("gd", "cg", "lbfgs")}
    for name, method in (one_round_each | results["lecture"]["methods"]).items():
        if history := method["history"]:
            title, colour = METHODS[name]
            gaps = _gaps(history, results["closed_form"]["objective"])
            axis.semilogy(gaps, label=title, color=colour, marker="o", markersize=5, markevery=[len(history) - 1])
    axis.set(title="Gap to the optimum", xlabel="Rounds of communication", ylabel="$E(w) - E(w^*)$")
    figure.legend(frameon=False, loc="outside right center")
    return figure
