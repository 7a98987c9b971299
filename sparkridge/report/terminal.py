"""What `sparkridge fit` and `sparkridge predict` print."""

from collections.abc import Sequence
from typing import Any

from sparkridge.readers.table import listed


def printable(text: str) -> str:
    """A name from the data must not be able to send control codes to a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def number(value: float | None, form: str = ".6g") -> str:
    return "-" if value is None else format(value, form)


def gaps_text(counts: dict[str, Any]) -> str:
    dropped, filled = counts.get("dropped_rows"), counts.get("filled_cells")
    notes = [
        dropped and f"{dropped:,} rows dropped for missing cells",
        filled and f"{filled:,} missing cells filled with means",
    ]
    return "".join(f"; {note}" for note in notes if note)


def _metrics_table(sets: dict[str, dict[str, Any]]) -> str:
    columns = {"RMSE": "rmse", "baseline RMSE": "baseline_rmse", "R²": "r2"}
    if any("log_loss" in metrics for metrics in sets.values()):
        columns = {"log loss": "log_loss", "baseline log loss": "baseline_log_loss", "AUC": "auc"}
        columns |= {"mean prediction": "predicted_rate", "observed rate": "observed_rate"}
    rows = [[name, *(number(metrics[key], ".5g") for key in columns.values())] for name, metrics in sets.items()]
    return table([["", *columns], *rows])


def _calibration_table(metrics: dict[str, Any]) -> str:
    groups = metrics["calibration"]
    return table([[f"  {key}", *(f"{group[key]:.3g}" for group in groups)] for key in ("predicted", "observed")])


def _solver_text(report: dict[str, Any]) -> str:
    passes = f"{report['passes']} pass{'es' * (report['passes'] != 1)} over the data"
    text = f"{report['solver']}, {report['engine']} engine on {report['runtime']}, {passes}"
    if report["partitions"]:
        text += f", {report['partitions']} partition{'s' * (report['partitions'] != 1)}"
    if report["principal_directions"]:
        text += f", top {report['principal_directions']} principal directions"
    if report["fell_short"]:
        return f"{text}; NOT CONVERGED to {report['tolerance']:g}"
    if report["approximate"]:
        return f"{text}; approximate"
    if report["rank"] is not None and report["rank"] < report["width"] and not report["reg_param"]:
        return f"{text}; singular, of rank {report['rank']}, so this is the minimum-norm solution"
    return text if report["solver"] == "closed" else f"{text}; converged to {report['tolerance']:g}"


def fit_text(report: dict[str, Any]) -> str:
    scaling = "standardized" if report["standardized"] else "not standardized"
    features = (
        f"{report['inputs']:,} from {listed(report['features'])} ({scaling}{': mostly zeros' * report['mostly_zeros']})"
    )
    selection = report.get("selection")
    chosen = f", the best of {len(selection['reg_params'])} by {selection['method']}" if selection else ""
    facts = {
        "Data": f"{report['data']}, {report['rows']:,} rows{gaps_text(report)}",
        "Label": report["label"] + " (no header, so columns go by position)" * (not report["named_columns"]),
        "Weight": report["weight"],
        "Features": report["features"] and features,
        "Hashed": listed(report["categorical"]),
        "Columns": report["width"] != report["inputs"] and f"{report['width']:,} in the model",
        "Solver": _solver_text(report),
        "Lambda": f"{report['reg_param']:g}{chosen}",
        "Test": gaps_text(report.get("test", {}))[2:],
    }
    titles = {"training": "Training", "validation": "Cross-validated", "test": "Test"}
    if selection and "cross" not in selection["method"]:
        titles["validation"] = "Validation"
    sets = {title: report[name] for name, title in titles.items() if name in report}
    parts = ["\n".join(f"{name:<9} {printable(fact)}" for name, fact in facts.items() if fact), _metrics_table(sets)]
    title, last = list(sets.items())[-1]
    if "calibration" in last:
        parts.append(f"Calibration by decile of the prediction ({title.lower()})\n{_calibration_table(last)}")
    largest = [
        [printable(c["name"]), number(c["coefficient"]), number(c["per_sd"], ".4g")]
        for c in report["largest_coefficients"]
    ]
    parts.append(
        table(
            [["Largest effects", "coefficient", "times sd"], *largest, ["(intercept)", number(report["intercept"]), ""]]
        )
    )
    return "\n\n".join(parts) + "\n"


def predict_text(report: dict[str, Any]) -> str:
    lines = []
    if report["metrics"]:
        lines.append(_metrics_table({f"{report['metrics']['rows']:,} labelled rows": report["metrics"]}))
    if report["empty_predictions"]:
        lines.append(f"{report['empty_predictions']:,} rows have missing cells, and so an empty prediction")
    if report["filled_cells"]:
        lines.append(gaps_text(report)[2:])
    return "".join(f"{line}\n" for line in lines)
