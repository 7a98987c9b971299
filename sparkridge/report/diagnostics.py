"""One figure about a fit: its largest terms, the validation curve, their path, and predictions against labels."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sparkridge.numerics.losses import LOSSES
from sparkridge.report.shape import Report, Terms
from sparkridge.report.style import BLUE, GREY, RED, panels
from sparkridge.report.terminal import printable

PATHS_SHOWN = 8


def diagnostics_figure(report: Report, largest: Terms) -> Figure:
    """Each panel is drawn if the report has what it takes."""
    kept = report.get("diagnostics", {})
    wanted: dict[Any, Any] = {
        partial(_largest_terms, largest): largest.names,
        _validation_curve: "selection" in report,
        _coefficient_path: any(kept.get("path", ())),
        _terms_remaining: "nonzeros" in report.get("selection", {}),
        _roc: "auc" in report["training"],
        _calibration: "calibration" in report["training"],
        _predicted_against_actual: "actual" in kept,
    }
    drawers = [draw for draw, is_wanted in wanted.items() if is_wanted]
    figure, axes = panels(len(drawers) or 1, width=4.8)
    for draw, axis in zip(drawers, axes, strict=False):
        draw(axis, report)
    return figure


def _largest_terms(terms: Terms, axis: Any, report: Report) -> None:
    """Times each feature's standard deviation, since terms in different units share the axis."""
    effects, places = report["largest_coefficients"], np.arange(len(terms.names))[::-1]
    spread = np.array([effect["per_sd"] / effect["coefficient"] for effect in effects if effect["coefficient"]])
    axis.axvline(0, color=GREY, linewidth=1)
    axis.plot(terms.columns["estimate"] * spread, places, "o", color=BLUE)
    if has_intervals := "lower" in terms.columns:
        axis.hlines(places, terms.columns["lower"] * spread, terms.columns["upper"] * spread, color=BLUE)
    notes = [f" ({note})" * bool(note) for note in terms.columns.get("note", [""] * len(places))]
    labels = [printable(name)[:30] + note for name, note in zip(terms.names, notes, strict=True)]
    axis.set_yticks(places, labels, parse_math=False, fontsize=8)
    axis.set_ylim(-0.5, len(places) - 0.5)
    remaining = f" of the {report['nonzero']:,} that remain" if report.get("l1_ratio") else ""
    title = f"Largest effects{remaining}" + ", with 95% intervals" * has_intervals
    axis.set(title=title, xlabel="Coefficient times its feature's sd")


def _lambda_axis(axis: Any, report: Report) -> Any:
    values = np.array(report["selection"]["reg_params"])
    if values.all():
        axis.set_xscale("log")
        axis.set_xlim(max(values.min(), report["reg_param"] / 1e5) / 2, values.max() * 2)  # It is flat further down.
    else:
        axis.set_xscale("symlog", linthresh=values[values > 0].min())
    axis.set_xlabel("Lambda")
    axis.axvline(report["reg_param"], color=RED, linestyle=":", label=f"chosen, {report['reg_param']:g}")
    return values


def _validation_curve(axis: Any, report: Report) -> None:
    selection, loss = report["selection"], LOSSES[report["loss"]]
    (_, title), (baseline, _), *_ = loss.titles.items()
    losses = np.array(selection.get("losses_without_wild_cells", selection["losses"]), float)
    axis.plot(_lambda_axis(axis, report), loss.error(losses), color=BLUE, marker=".")
    axis.axhline(report["validation"][baseline], color=GREY, linestyle="--", linewidth=1, label="predicting the mean")
    axis.set(
        title="Validation curve" + ", without wild cells" * ("wild_cells" in selection), ylabel=f"Held-out {title}"
    )
    axis.legend(frameon=False)


def _terms_remaining(axis: Any, report: Report) -> None:
    axis.plot(_lambda_axis(axis, report), report["selection"]["nonzeros"], color=BLUE, marker=".")
    axis.set(title=f"{report['nonzero']:,} of {report['width']:,} terms remain", ylabel="Terms, mean over the folds")


def _coefficient_path(axis: Any, report: Report) -> None:
    lines = axis.plot(_lambda_axis(axis, report), np.array(report["diagnostics"]["path"])[:, :PATHS_SHOWN])
    axis.set(title="Path of the largest coefficients", ylabel="Coefficient times its feature's sd")
    names = [printable(entry["name"])[:30] for entry in report["largest_coefficients"][: len(lines)]]
    for text, name in zip(
        axis.legend(lines, ["."] * len(lines), fontsize=7, framealpha=0.7).get_texts(), names, strict=True
    ):
        text.set(text=name, parse_math=False)


def _judged(report: Report) -> tuple[str, Any]:
    return next((name, dict(report)[name]) for name in ("test", "validation", "training") if name in report)


def _diagonal(axis: Any, low: float, high: float) -> None:
    axis.plot([low, high], [low, high], color=GREY, linestyle="--", linewidth=1)


def _predicted_against_actual(axis: Any, report: Report) -> None:
    sample = report["diagnostics"]
    axis.scatter(sample["actual"], sample["predicted"], s=8, alpha=0.35, color=BLUE, linewidths=0)
    _diagonal(axis, min(sample["actual"]), max(sample["actual"]))
    axis.set(title=f"Predictions for {len(sample['actual']):,} {sample['rows']} rows", ylabel="Predicted")
    axis.set_xlabel(f"Actual ({printable(report['label'])[:40]})", parse_math=False)


def _roc(axis: Any, report: Report) -> None:
    metrics = _judged(report)[1]
    _diagonal(axis, 0, 1)
    axis.set(title=f"ROC, {_judged(report)[0]} rows", xlabel="False positive rate", ylabel="True positive rate")
    if roc := metrics.get("roc"):
        axis.plot(roc["false_positive_rate"], roc["true_positive_rate"], color=BLUE, label=f"AUC {metrics['auc']:.3f}")
        axis.legend(frameon=False, loc="lower right")


def _calibration(axis: Any, report: Report) -> None:
    groups = _judged(report)[1]["calibration"]
    predicted, observed = ([group[key] for group in groups] for key in ("predicted", "observed"))
    _diagonal(axis, 0, max(predicted + observed))
    axis.plot(predicted, observed, color=BLUE, marker="o")
    axis.set(
        title=f"Calibration by decile, {_judged(report)[0]} rows",
        xlabel="Predicted rate",
        ylabel="Observed rate",
    )
