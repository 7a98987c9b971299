"""What is said about a fit, as facts and rows of text that a terminal or a notebook then lays out."""

import math
from collections.abc import Mapping
from typing import Any

from sparkridge.numerics.losses import LOSSES
from sparkridge.readers.table import listed
from sparkridge.report.shape import INTERCEPT, Metrics, Report, Terms

Rows = list[list[str]]  # The first is the header.
_FORMS = {"estimate": ".6g", "std_error": ".4g", "statistic": ".2f", "p_value": ".2g"}
_CAUSES = {
    "collinear": "These terms are collinear, so the data can't tell their effects apart, and their estimates are the "
    "minimum-norm ones: {}. Drop one of them, or use a lambda above 0.",
    "separated": "These terms separate off rows that have {extreme}, so they have no finite estimate: {}. "
    "Use a lambda above 0.",
}


def number(value: float | None, form: str = ".6g") -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"


def gaps_text(counts: Mapping[str, Any]) -> str:
    dropped, filled = counts.get("dropped_rows"), counts.get("filled_cells")
    notes = [
        dropped
        and f"{counted(dropped, 'row')} dropped for missing cells{' or exposure' * bool(counts.get('exposure'))}",
        filled and f"{counted(filled, 'missing cell')} filled with means",
    ]
    return "".join(f"; {note}" for note in notes if note)


def _solver_text(report: Report) -> str:
    text = f"{report['solver']}, {report['engine']} engine on {report['runtime']}, "
    text += f"{counted(report['passes'], 'pass', 'es')} over the data"
    if report["partitions"]:
        text += f", {counted(report['partitions'], 'partition')}"
    if report["principal_directions"]:
        text += f", top {report['principal_directions']} principal directions"
    if report["fell_short"]:
        return f"{text}; NOT CONVERGED to {report['tolerance']:g}"
    if report["approximate"]:
        return f"{text}; approximate"
    if report.get("refined"):
        return f"{text}; ill-conditioned, so refined"
    return text if report["solver"] == "closed" else f"{text}; converged to {report['tolerance']:g}"


def _loss_text(report: Report) -> str:
    loss = LOSSES[report["loss"]]
    text = f"{loss.name}, log link, variance of power {report['power']:g}"
    if (dispersion := report.get("dispersion")) is None:
        return text
    return f"{text}; Pearson's dispersion is {dispersion:.4g}" + ", where this loss assumes 1" * loss.known_dispersion


def facts(report: Report) -> dict[str, str]:
    scaling = (
        "standardized" if report["standardized"] else "not standardized" + ": mostly zeros" * report["mostly_zeros"]
    )
    if dense := report.get("dense_columns"):
        scaling = f"mostly zeros, so only {counted(dense, 'dense column')} standardized"
    selection, levels, positive = report.get("selection"), report.get("levels", {}), report.get("positive")
    chosen = f", the best of {len(selection['reg_params'])} by {selection['method']}" if selection else ""
    loss, share = LOSSES[report["loss"]], report.get("l1_ratio")
    found = {
        "Data": f"{report['data']}, {counted(report['rows'], 'row')}{gaps_text(report)}",
        "Label": report["label"]
        + f", predicting the probability of {positive}" * bool(positive)
        + " (no header, so columns go by position)" * (not report["named_columns"]),
        "Loss": loss.link_name == "log" and _loss_text(report),
        "Weight": report["weight"],
        "Offset": report.get("offset"),
        "Exposure": report.get("exposure"),
        "Features": report["features"] and f"{report['inputs']:,} from {listed(report['features'])} ({scaling})",
        "Levels": listed([f"{name} ({count:,})" for name, count in levels.items()]),
        "Hashed": listed([name for name in report["categorical"] if name not in levels]),
        "Columns": report["width"] != report["inputs"] and f"{report['width']:,} in the model",
        "Solver": _solver_text(report),
        "Lambda": f"{report['reg_param']:g}{chosen}",
        "L1 share": share and f"{share:g}, which leaves {report['nonzero']:,} of {counted(report['width'], 'term')}",
        "Test": gaps_text(report.get("test", {}))[2:],
    }
    return {name: str(fact) for name, fact in found.items() if fact}


def judged_sets(report: Report) -> dict[str, Metrics]:
    is_split = not report.get("selection", {}).get("method", "")[:1].isdigit()
    titles = {"training": "Training", "validation": "Validation" if is_split else "Cross-validated", "test": "Test"}
    return {title: dict(report)[name] for name, title in titles.items() if name in report}  # type: ignore[misc]


def metric_rows(loss: str, sets: dict[str, Metrics]) -> Rows:
    titles = LOSSES[loss].titles
    return [
        ["", *titles.values()],
        *([name, *(number(own[key], ".5g") for key in titles)] for name, own in sets.items()),
    ]


def term_rows(terms: Terms) -> Rows:
    def cell(column: str, value: Any) -> str:
        if column == "p_value" and value < 1e-16:
            return "<1e-16"
        return str(value) if column == "note" else number(value, _FORMS.get(column, ".5g"))

    columns = {name: values for name, values in terms.columns.items() if name != "note" or any(values)}
    rows = (
        [name, *(cell(column, values[i]) for column, values in columns.items())] for i, name in enumerate(terms.names)
    )
    return [["term", *columns], *rows]


def remarks(report: Report, noted: Mapping[str, list[str]], has_errors: bool | None, is_cut: bool) -> list[str]:
    """What a reader of the table should know. `noted` has the names of the terms under each note."""
    extreme = LOSSES[report["loss"]].no_baseline
    said = [cause.format(listed(noted[note], 12), extreme=extreme) for note, cause in _CAUSES.items() if note in noted]
    if "reference" in noted and INTERCEPT in noted.get("separated", ()):
        said[-1] += " Where all of a category's levels are named, its reference level is the cause: choose another."
    if "reference" in noted and is_cut:
        said.append(f"Levels are measured against {listed(noted['reference'], 50)}.")
    if wild := report.get("selection", {}).get("wild_cells"):
        place = f" ({'from ' * (wild['rows'] > 1)}data row {wild['first_row']:,})" if "first_row" in wild else ""
        said.append(
            f"{listed(wild['columns'], 12)}: {counted(wild['rows'], 'row')} with a value far from all others{place}. "
            "Lambda wasn't judged on such a row, but it pulls every fit and the metrics. If it is a slip, mend it."
        )
    for name, twins in report.get("case_twins", {}).items():
        said.append(
            f"{name} has levels that differ only in letter case: {listed([' and '.join(t) for t in twins], 5)}."
        )
    if has_errors is None:
        return said
    if not has_errors:
        return [
            *said,
            "No standard errors: they need an exact solver that reached the optimum, residuals beyond rounding, "
            "and at most 4,000 terms.",
        ]
    return [*said, f"Standard errors are {'robust (HC0)' if report.get('robust') else 'classical'}, and intervals 95%."]
