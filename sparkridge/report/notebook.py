"""How a model shows itself in a notebook. Every name comes from the data, so all text is escaped."""

from html import escape

from sparkridge.report.shape import Report, Terms
from sparkridge.report.summary_of_fit import Rows, facts, judged_sets, metric_rows, term_rows

_LEFT = ' style="text-align: left"'


def _text(text: str) -> str:
    return escape(text).replace("$", "<span>$</span>")  # A pair of dollars would be typeset as a formula.


def _table(rows: Rows, has_header: bool = True) -> str:
    def line(row: list[str], tag: str) -> str:
        others = "".join(f"<{tag}{_LEFT * (not has_header)}>{_text(cell)}</{tag}>" for cell in row[1:])
        return f"<tr><th{_LEFT}>{_text(row[0])}</th>{others}</tr>"

    head = f"<thead>{line(rows[0], 'th')}</thead>" * has_header
    return f"<table>{head}<tbody>{''.join(line(row, 'td') for row in rows[has_header:])}</tbody></table>"


def fit_html(report: Report, terms: Terms, remarks: list[str]) -> str:
    parts = [
        _table(list(map(list, facts(report).items())), False),
        _table(metric_rows(report["loss"], judged_sets(report))),
    ]
    if len(terms.names) < terms.total:
        parts.append(f"<p>The largest effects, of {terms.total:,} terms. <code>table()</code> has all.</p>")
    parts += [_table(term_rows(terms)), *(f"<p>{_text(remark)}</p>" for remark in remarks)]
    return f"<div>{''.join(parts)}</div>"
