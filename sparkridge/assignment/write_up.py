"""The assignment's outputs: results.json, the figures, report.pdf and the terminal's table."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import typst
from matplotlib.figure import Figure

from sparkridge.assignment.digits import SIGNIFICANT, as_printed, last_digit
from sparkridge.assignment.results_file import METHODS, VERSION
from sparkridge.locations import shown
from sparkridge.outputs import atomic, in_folder, remove
from sparkridge.readers.table import listed
from sparkridge.report.style import save_figure
from sparkridge.report.summary_of_fit import gaps_text, number
from sparkridge.report.terminal import printable, table

OUTPUTS = ("results.json", "convergence.png", "communication.png", "report.pdf")
# The report has room for this many coefficients and checked coordinates. results.json holds all.
COEFFICIENTS_SHOWN = 200


def describe_data(results: dict[str, Any]) -> str:
    data = results["data"]
    return printable(
        f"  {data['train']}: {data['rows']:,} rows{gaps_text(data)}; label: {data['label']}; "
        f"features: {data['features']:,} from {listed(data['columns'])}; engine: {results['engine']}"
    )


def _start(results: dict[str, Any]) -> float:
    return float(next(method["history"][0] for method in results["methods"].values() if method["history"]))


def _speeds(results: dict[str, Any]) -> dict[str, tuple[bool, float]]:
    """For each method that did not diverge: when it reached the optimum, or else where it ended."""
    return {
        name: (True, as_printed(method["final_objective"], _start(results)))
        if method["reached_at"] is None
        else (False, method["reached_at"])
        for name, method in results["methods"].items()
        if method["history"]
    }


def ranking(results: dict[str, Any]) -> list[str]:
    speeds = _speeds(results)
    return sorted(speeds, key=speeds.__getitem__)


def speed_verdict(results: dict[str, Any]) -> str:
    speeds = _speeds(results)
    fell_short, figure = best = min(speeds.values())
    *others, last = [METHODS[name][0] for name, speed in speeds.items() if speed == best]
    names = " and ".join(filter(None, [", ".join(others), last]))
    if fell_short:
        return f"No method converged; {names} ended lowest."
    if not figure:
        return "No method had anything to do, since w = 0 is the optimum."
    return f"{names} converged {'equally fast' if others else 'fastest'}."


def _rmse(entry: dict[str, Any]) -> str:
    return number(entry["test_rmse"], "#.6g")


def baseline_verdict(results: dict[str, Any]) -> str | None:
    """Words for when no model beats the mean. The missing intercept is blamed only if adding one mends it."""
    baseline, free = results["baseline"], results["with_intercept"]
    errors = [entry["test_rmse"] for entry in (results["closed_form"], *results["methods"].values())]
    if baseline["test_rmse"] is None or min(error for error in errors if error is not None) <= baseline["test_rmse"]:
        return None
    loses = f"Every model loses to predicting the mean label, {baseline['mean']:.4g}, on the test set."
    if free["test_rmse"] < baseline["test_rmse"]:
        return (
            f"{loses} The cause is that Eq. 2 has no intercept, so the features must stand in for that mean. "
            f"The same ridge regression with an intercept has a test RMSE of {_rmse(free)}."
        )
    return f"{loses} Eq. 2 has no intercept, but with one the test RMSE is still {_rmse(free)}."


def results_table(results: dict[str, Any]) -> str:
    closed, check, start = results["closed_form"], results["gradient_check"], _start(results)

    def objective(value: float | None) -> str:
        return number(value and as_printed(value, start), f"#.{SIGNIFICANT}g")

    def ending(final: float | None, smallest: float | None) -> list[str]:
        gap = None if final is None else as_printed(final, start) - as_printed(closed["objective"], start)
        return [objective(final), number(gap, ".1e" if gap else "g"), objective(smallest)]

    rows = [["Method", "Best step", "Final objective", "Gap", "Smallest objective", "Test RMSE"]]
    rows.append([f"Optimum ({closed['method']})", "", objective(closed["objective"]), "", "", _rmse(closed)])
    for name, method in results["methods"].items():
        step = number(method["best_step"], "g") if method["history"] else "diverged"
        rows.append([METHODS[name][0], step, *ending(method["final_objective"], method["objective"]), _rmse(method)])
    for name, method in results.get("lecture", {}).get("methods", {}).items():
        figures = ending(method["history"][-1], min(method["history"]))
        rows.append([f"{METHODS[name][0]} (approximate)", number(method["step"], "g"), *figures, ""])
    if results["data"]["test"]:
        rows.append(["Predicting the mean", "", "", "", "", _rmse(results["baseline"])])
    lines = [table(rows), "", speed_verdict(results)]
    if verdict := baseline_verdict(results):
        lines.append(verdict)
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


def write_outputs(results: dict[str, Any], figures: Mapping[str, Figure], folder: str) -> list[str]:
    """Everything is made first and only then moved into place, so a failure leaves the earlier set whole."""
    results = {"version": VERSION, **results, "ranking": ranking(results)}
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as moves:
        scratch = Path(temporary)
        (scratch / "results.json").write_text(json.dumps(results, indent=1, allow_nan=False))
        for name, figure in figures.items():
            save_figure(figure, scratch / name)
        _typeset(results, scratch)
        made = [name for name in OUTPUTS if (scratch / name).exists()]
        for name in made:
            shutil.copyfile(scratch / name, moves.enter_context(atomic(in_folder(folder, name))))
    for name in set(OUTPUTS) - set(made):  # It would describe an earlier run.
        remove(in_folder(folder, name))
    return [shown(in_folder(folder, name)) for name in made]


def _as_shown(start: float, entry: dict[str, Any]) -> dict[str, Any]:
    """The template takes each gap from the objectives as it prints them, so that a reader can do the same."""
    rounded: dict[str, Any] = {
        key: as_printed(entry[key], start) for key in ("objective", "final_objective") if entry.get(key) is not None
    }
    if "history" in entry:
        rounded["history"] = [as_printed(cost, start) for cost in entry["history"]]
    return entry | rounded


def _typeset(results: dict[str, Any], folder: Path) -> None:
    """Values reach the template as JSON, never as markup, so a user's text stays text."""
    start = _start(results)
    values = json.loads(json.dumps(results), object_hook=partial(_as_shown, start))
    del values["closed_form"]["w"][COEFFICIENTS_SHOWN:]
    values |= {
        "titles": {name: title for name, (title, _) in METHODS.items()},
        "digits": SIGNIFICANT,
        "start": as_printed(start, start),
        "last_digit": last_digit(results["closed_form"]["objective"], start),
        "baseline_verdict": baseline_verdict(results),
        "speed_verdict": speed_verdict(results),
    }
    (folder / "values.json").write_text(json.dumps(values))
    for name in ("report.typ", "numbers.typ"):
        (folder / name).write_bytes(resources.files(__package__).joinpath(name).read_bytes())
    # Looking through the system's fonts takes time, and only a name in another script needs them.
    names = "".join(filter(None, [results["settings"]["author"], results["data"]["train"], results["data"]["test"]]))
    typst.compile(folder / "report.typ", folder / "report.pdf", ignore_system_fonts=names.isascii())
