"""Advance many optimizer runs in lock-step, so that they share each pass over the data."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Evaluation = tuple[float, Vector]

# Costs closer than this, relatively, differ by rounding alone.
ROUNDING = 1e-12


def norm(v: Vector) -> float:
    """NumPy's own is slow on a short vector, which a search of small data has thousands of."""
    return math.sqrt(v.dot(v))


class Probe(NamedTuple):
    """A point that is not an iterate, such as a line-search trial."""

    w: Vector


class Known(NamedTuple):
    """An iterate that was probed already, and so needs no pass."""

    w: Vector
    cost: float
    gradient: Vector


# An optimizer yields a point, and receives (cost, gradient) there.
Request = Vector | Probe | Known
Optimizer = Generator[Request, Any, None]


@dataclass
class History:
    """The cost of each iterate, the best iterate `w` so far, and why there are no more."""

    is_optimal: Callable[[Vector], bool] = lambda gradient: False
    costs: list[float] = field(default_factory=list)
    w: Vector = field(default_factory=lambda: np.empty(0))
    cost: float = np.inf
    stop: Literal["converged", "finished", "diverged"] | None = None

    @classmethod
    def until(cls, small: float) -> "History":
        """One that ends when the gradient's norm is that small."""
        return cls(lambda gradient: norm(gradient) <= small)

    def record(self, w: Vector, cost: float, gradient: Vector) -> None:
        if not (math.isfinite(cost) and np.isfinite(gradient).all()):
            self.stop = "diverged"
            return
        self.costs.append(float(cost))
        if self.is_optimal(gradient):
            self.stop = "converged"
        if cost < self.cost or self.stop:
            self.w, self.cost = w, float(cost)

    def finish(self) -> None:
        """A rise on the way is not divergence: fixed-step CG often climbs before it falls."""
        self.stop = self.stop or ("diverged" if self.costs[-1] > self.costs[0] * (1 + ROUNDING) else "finished")


@dataclass
class Run:
    """One optimizer on one objective."""

    optimizer: Optimizer
    objective: Any = None
    history: History = field(default_factory=History)

    def advance(self, request: Request, answer: Evaluation | None) -> Request | None:
        """Record the answer to `request`, and return the next request unless the run is over."""
        if isinstance(request, Known):
            self.history.record(*request)
        elif answer and not isinstance(request, Probe):
            self.history.record(request, *answer)
        if self.history.stop:
            self.optimizer.close()
            return None
        try:
            request = self.optimizer.send(answer)
        except StopIteration:
            self.history.finish()
            return None
        return self.advance(request, None) if isinstance(request, Known) else request


Evaluate = Callable[[list[Any], list[Vector]], Sequence[Evaluation | None]]


def lock_step(runs: Sequence[Run], evaluate: Evaluate) -> None:
    """Drive `runs` to their ends. `evaluate(objectives, points)` answers a whole round."""
    with np.errstate(all="ignore"):  # A diverging run overflows, and is then stopped.
        live = [(run, next(run.optimizer)) for run in runs]
        while live:
            live = _round(live, evaluate)


def _round(live: list[tuple[Run, Request]], evaluate: Evaluate) -> list[tuple[Run, Request]]:
    points = [request.w if isinstance(request, Probe) else np.asarray(request) for _, request in live]
    answers = evaluate([run.objective for run, _ in live], points)
    moved = [(run, run.advance(request, answer)) for (run, request), answer in zip(live, answers, strict=True)]
    return [(run, request) for run, request in moved if request is not None]
