"""The assignment's outputs: results.json, the figures, report.pdf and the terminal's table."""

import json
import shutil
import tempfile
from contextlib import ExitStack
from importlib import resources
from pathlib import Path
from typing import Any

import typst

from sparkridge.outputs import atomic
from sparkridge.readers.roles import listed
from sparkridge.report.convergence import METHODS, RESULTS_VERSION, communication_figure, convergence_figure
from sparkridge.report.style import save_figure
from sparkridge.report.text import gaps_text, number, printable, table

OUTPUTS = ("results.json", "convergence.png", "communication.png", "report.pdf")
# The report has room for this many coefficients and checked coordinates. results.json holds all.
COEFFICIENTS_SHOWN = 200


def describe_data(results: dict[str, Any]) -> str:
    data = results["data"]
    return printable(
        f"  {data['train']}: {data['rows']:,} rows{gaps_text(data)}; label: {data['label']}; "
        f"{data['features']:,} features from: {listed(data['columns'])}; engine: {results['engine']}"
    )


def ranking(results: dict[str, Any]) -> list[str]:
    """The methods that did not diverge, fastest first: by when they reached the optimum, else by their gap."""
    methods = {name: method for name, method in results["methods"].items() if method["history"]}
    return sorted(
        methods,
        key=lambda name: (methods[name]["reached_at"] is None, methods[name]["reached_at"], methods[name]["gap"]),
    )


def results_table(results: dict[str, Any]) -> str:
    closed, check = results["closed_form"], results["gradient_check"]

    def gap(value: float | None) -> str:
        return "rounding" if value is not None and value <= 1e-14 * closed["objective"] else number(value, ".1e")

    rows = [["Method", "Best step", "Objective", "Gap", "Test RMSE"]]
    rows.append(
        [f"Optimum ({closed['method']})", "", number(closed["objective"], ".10g"), "", number(closed["test_rmse"])]
    )
    for name, method in results["methods"].items():
        step = number(method["best_step"], "g") if method["history"] else "diverged"
        figures = number(method["objective"], ".10g"), gap(method["gap"]), number(method["test_rmse"])
        rows.append([METHODS[name][0], step, *figures])
    for name, method in results.get("lecture", {}).get("methods", {}).items():
        last = method["history"][-1]
        figures = number(last, ".10g"), gap(last - closed["objective"]), ""
        rows.append([f"{METHODS[name][0]} (approximate)", number(method["step"], "g"), *figures])
    lines = [table(rows), "", f"Fastest convergence: {METHODS[ranking(results)[0]][0]}"]
    lines.append(f"Gradient check: passed, with a largest relative error of {check['max_relative_error']:.1e}")
    if agreement := results["agreement"]:
        difference, count = agreement["max_relative_difference"], agreement["rows"]
        lines.append(f"Fast route against cost_grad_rdd: agree to {difference:.1e} on {count:,} rows")
    if (
        closed["rank"] is not None
        and closed["rank"] < results["data"]["features"]
        and not results["settings"]["reg_param"]
    ):
        lines.append(f"The problem is singular, of rank {closed['rank']}: w* is the minimum-norm solution")
    if dropped := results["data"].get("test_dropped_rows"):
        lines.append(f"{dropped:,} test rows dropped for missing cells")
    return "\n".join(lines)


def write_outputs(results: dict[str, Any], folder: Path) -> list[Path]:
    """Everything is made first and only then moved into place, so a failure leaves the earlier set whole."""
    results = {"version": RESULTS_VERSION, **results, "ranking": ranking(results)}
    with tempfile.TemporaryDirectory() as name, ExitStack() as moves:
        scratch = Path(name)
        (scratch / "results.json").write_text(json.dumps(results, indent=1, allow_nan=False))
        save_figure(convergence_figure(results), scratch / "convergence.png")
        if "lecture" in results:
            save_figure(communication_figure(results), scratch / "communication.png")
        _typeset(results, scratch)
        made = [name for name in OUTPUTS if (scratch / name).exists()]
        for name in made:
            shutil.copyfile(scratch / name, moves.enter_context(atomic(folder / name)))
    for name in set(OUTPUTS) - set(made):  # It would describe an earlier run.
        (folder / name).unlink(missing_ok=True)
    return [folder / name for name in made]


def _typeset(results: dict[str, Any], folder: Path) -> None:
    """Values reach the template as JSON, never as markup, so a user's text stays text."""
    closed = results["closed_form"] | {"w": results["closed_form"]["w"][:COEFFICIENTS_SHOWN]}
    titles = {name: title for name, (title, _) in METHODS.items()}
    (folder / "values.json").write_text(json.dumps(results | {"closed_form": closed, "titles": titles}))
    for name in ("report.typ", "numbers.typ"):
        (folder / name).write_bytes(resources.files(__package__).joinpath(name).read_bytes())
    typst.compile(folder / "report.typ", folder / "report.pdf", ignore_system_fonts=True)
