"""One figure about a fit: the validation curve, the coefficient path, and predictions against labels."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sparkridge.report.style import BLUE, GREY, RED, panels
from sparkridge.report.terminal import printable

PATHS_SHOWN = 8


def diagnostics_figure(report: dict[str, Any]) -> Figure:
    drawers = [_validation_curve, _coefficient_path] if "selection" in report else []
    drawers += [_roc, _calibration] if report["loss"] == "logistic" else [_predicted_against_actual]
    figure, axes = panels(len(drawers), width=4.6)
    for draw, axis in zip(drawers, axes, strict=True):
        draw(axis, report)
    return figure


def _lambda_axis(axis: Any, report: dict[str, Any]) -> Any:
    values = np.array(report["selection"]["reg_params"])
    if values.all():
        axis.set_xscale("log")
        axis.set_xlim(max(values.min(), report["reg_param"] / 1e5) / 2, values.max() * 2)  # It is flat further down.
    else:
        axis.set_xscale("symlog", linthresh=values[values > 0].min())
    axis.set_xlabel("Lambda")
    axis.axvline(report["reg_param"], color=RED, linestyle=":", label=f"chosen, {report['reg_param']:g}")
    return values


def _validation_curve(axis: Any, report: dict[str, Any]) -> None:
    losses, logistic = np.array(report["selection"]["losses"]), report["loss"] == "logistic"
    axis.plot(_lambda_axis(axis, report), losses if logistic else np.sqrt(2 * losses), color=BLUE, marker=".")
    baseline = report["validation"]["baseline_log_loss" if logistic else "baseline_rmse"]
    axis.axhline(baseline, color=GREY, linestyle="--", linewidth=1, label="predicting the mean")
    axis.set(title="Validation curve", ylabel="Held-out log loss" if logistic else "Held-out RMSE")
    axis.legend(frameon=False)


def _coefficient_path(axis: Any, report: dict[str, Any]) -> None:
    lines = axis.plot(_lambda_axis(axis, report), np.array(report["diagnostics"]["path"])[:, :PATHS_SHOWN])
    axis.set(title="Path of the largest coefficients", ylabel="Coefficient times its feature's sd")
    names = [printable(entry["name"])[:30] for entry in report["largest_coefficients"][: len(lines)]]
    for text, name in zip(
        axis.legend(lines, ["."] * len(lines), fontsize=7, framealpha=0.7).get_texts(), names, strict=True
    ):
        text.set(text=name, parse_math=False)


def _judged(report: dict[str, Any]) -> str:
    return next(name for name in ("test", "validation", "training") if name in report)


def _diagonal(axis: Any, low: float, high: float) -> None:
    axis.plot([low, high], [low, high], color=GREY, linestyle="--", linewidth=1)


def _predicted_against_actual(axis: Any, report: dict[str, Any]) -> None:
    sample = report["diagnostics"]
    axis.scatter(sample["actual"], sample["predicted"], s=8, alpha=0.35, color=BLUE, linewidths=0)
    _diagonal(axis, min(sample["actual"]), max(sample["actual"]))
    axis.set(title=f"Predicted against actual, {len(sample['actual']):,} {sample['rows']} rows", ylabel="Predicted")
    axis.set_xlabel(f"Actual ({printable(report['label'])[:40]})", parse_math=False)


def _roc(axis: Any, report: dict[str, Any]) -> None:
    metrics = report[_judged(report)]
    _diagonal(axis, 0, 1)
    axis.set(title=f"ROC, {_judged(report)} rows", xlabel="False positive rate", ylabel="True positive rate")
    if roc := metrics.get("roc"):
        axis.plot(roc["false_positive_rate"], roc["true_positive_rate"], color=BLUE, label=f"AUC {metrics['auc']:.3f}")
        axis.legend(frameon=False, loc="lower right")


def _calibration(axis: Any, report: dict[str, Any]) -> None:
    groups = report[_judged(report)]["calibration"]
    predicted, observed = ([group[key] for group in groups] for key in ("predicted", "observed"))
    _diagonal(axis, 0, max(predicted + observed))
    axis.plot(predicted, observed, color=BLUE, marker="o")
    axis.set(
        title=f"Calibration by decile, {_judged(report)} rows", xlabel="Predicted probability", ylabel="Observed rate"
    )
