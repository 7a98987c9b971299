"""What `sparkridge fit`, `show` and `predict` print."""

from collections.abc import Sequence
from typing import Any

from sparkridge.report.shape import Report, Terms
from sparkridge.report.summary_of_fit import counted, facts, gaps_text, judged_sets, metric_rows, term_rows


def printable(text: str) -> str:
    """A name from the data must not be able to send control codes to a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def fit_text(report: Report, terms: Terms, remarks: list[str], where_all: str) -> str:
    """`where_all` tells how to see the whole table, if `terms` is only its top."""
    sets = judged_sets(report)
    parts = ["\n".join(f"{name:<9} {printable(fact)}" for name, fact in facts(report).items())]
    parts.append(table(metric_rows(report["loss"], sets)))
    title, last = list(sets.items())[-1]
    if groups := last.get("calibration"):
        rows = [
            [f"  {key}", *(f"{float(f'{group[key]:.3g}'):g}" for group in groups)] for key in ("predicted", "observed")
        ]
        per_unit = ", per unit of exposure" * bool(report.get("exposure") or (report.get("offset") and report["power"]))
        parts.append(f"Calibration by decile of the prediction{per_unit} ({title.lower()})\n{table(rows)}")
    is_top = len(terms.names) < terms.total
    parts.append(
        f"The largest effects, of {terms.total:,} terms ({printable(where_all)})\n" * is_top + table(term_rows(terms))
    )
    return "\n\n".join([*parts, *map(printable, remarks)]) + "\n"


def predict_text(loss: str, report: dict[str, Any]) -> str:
    lines = []
    if report["metrics"]:
        lines.append(table(metric_rows(loss, {counted(report["metrics"]["rows"], "labelled row"): report["metrics"]})))
    if report["empty_predictions"]:
        lines.append(f"{report['empty_predictions']:,} rows have missing cells, and so an empty prediction")
    if report["infinite_predictions"]:
        lines.append(
            f"{report['infinite_predictions']:,} rows hold a number so large that their prediction is infinite"
        )
    if report["filled_cells"]:
        lines.append(gaps_text(report)[2:])
    return "".join(f"{line}\n" for line in lines)
