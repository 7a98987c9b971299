"""Find the best fixed step of each method on a grid that grows until the best is not at its edge."""

from collections.abc import Callable, Mapping, Sequence

from sparkridge.optimize.driver import ROUNDING, Run

EXTENSIONS = 6

Trials = dict[float, Run]


def rounded(step: float) -> float:
    return float(f"{step:.3g}")


def best_step(trials: Trials) -> float | None:
    """The step with the lowest objective. Among ties, the one that got there first. None if all diverged."""
    survivors = {step: run for step, run in trials.items() if run.stop != "diverged"}
    if not survivors:
        return None
    bar = min(run.cost for run in survivors.values()) * (1 + ROUNDING)
    arrivals = [(k, step) for step, run in survivors.items() for k, cost in enumerate(run.history) if cost <= bar]
    return min(arrivals)[1]


def search_steps(
    grids: Mapping[str, Sequence[float]],
    start: Callable[[str, float], Run],
    drive: Callable[[list[Run]], None],
    extend: bool,
) -> dict[str, Trials]:
    """Run every method at every step of its grid. `drive` gets all the runs of a round together."""
    trials: dict[str, Trials] = {method: {} for method in grids}
    for _ in range(1 + extend * EXTENSIONS):
        runs = {(method, step): start(method, step) for method, steps in grids.items() for step in steps}
        drive(list(runs.values()))
        for (method, step), run in runs.items():
            trials[method][step] = run
        grids = {method: _beyond_edge(tried) for method, tried in trials.items()}
    return {method: dict(sorted(tried.items())) for method, tried in trials.items()}


def _beyond_edge(trials: Trials) -> list[float]:
    best = best_step(trials)
    if best is not None and len(trials[best].history) == 1:  # The start is the optimum, so no step is better.
        return []
    if best is None or best == min(trials):
        return [rounded(min(trials) / factor) for factor in (3, 10, 30, 100)]
    if best == max(trials):
        return [rounded(best * factor) for factor in (1.5, 2, 3, 10)]
    return []
