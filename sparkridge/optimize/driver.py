"""Advance many optimizer runs in lock-step, so that they share each pass over the data."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Evaluation = tuple[float, Vector]

# Costs closer than this, relatively, differ by rounding alone.
ROUNDING = 1e-12


class Probe(NamedTuple):
    """A point that is not an iterate: a line-search trial, or a step inside a mini-batch."""

    w: Vector
    batch: int | None = None


class Known(NamedTuple):
    """An iterate that was probed already, and so needs no pass."""

    w: Vector
    cost: float
    gradient: Vector


# An optimizer yields a point, and receives (cost, gradient) there, or None for an empty mini-batch.
Request = Vector | Probe | Known
Optimizer = Generator[Request, Any, None]


@dataclass
class Run:
    """One optimizer on one objective. `w` is the best iterate so far, and `history` holds the cost of each."""

    optimizer: Optimizer
    objective: Any = None
    is_optimal: Callable[[Vector], bool] = lambda gradient: False
    history: list[float] = field(default_factory=list)
    w: Vector = field(default_factory=lambda: np.empty(0))
    cost: float = np.inf
    stop: Literal["converged", "finished", "diverged"] | None = None

    def advance(self, request: Request, answer: Evaluation | None) -> Request | None:
        """Record the answer to `request`, and return the next request unless the run is over."""
        if isinstance(request, Known):
            self._record(*request)
        elif answer and not isinstance(request, Probe):
            self._record(request, *answer)
        if self.stop:
            self.optimizer.close()
            return None
        try:
            request = self.optimizer.send(answer)
        except StopIteration:
            # A rise on the way is not divergence: fixed-step CG often climbs before it falls.
            start, end = self.history[0], self.history[-1]
            self.stop = "diverged" if end > start * (1 + ROUNDING) else "finished"
            return None
        return self.advance(request, None) if isinstance(request, Known) else request

    def _record(self, w: Vector, cost: float, gradient: Vector) -> None:
        if not (np.isfinite(cost) and np.isfinite(gradient).all()):
            self.stop = "diverged"
            return
        self.history.append(float(cost))
        if self.is_optimal(gradient):
            self.stop = "converged"
        if cost < self.cost or self.stop:
            self.w, self.cost = w, float(cost)


Evaluate = Callable[[list[Any], list[Probe]], Sequence[Evaluation | None]]


def lock_step(runs: Sequence[Run], evaluate: Evaluate, at_once: int | None = None) -> None:
    """Drive `runs` to their ends, `at_once` at a time. `evaluate(objectives, probes)` answers a whole round."""
    waiting = deque(runs)
    live: list[tuple[Run, Request]] = []
    with np.errstate(all="ignore"):  # A diverging run overflows, and is then stopped.
        while waiting or live:
            while waiting and len(live) < (at_once or len(runs)):
                run = waiting.popleft()
                live.append((run, next(run.optimizer)))
            live = _round(live, evaluate)


def _round(live: list[tuple[Run, Request]], evaluate: Evaluate) -> list[tuple[Run, Request]]:
    probes = [request if isinstance(request, Probe) else Probe(np.asarray(request)) for _, request in live]
    answers = evaluate([run.objective for run, _ in live], probes)
    moved = [(run, run.advance(request, answer)) for (run, request), answer in zip(live, answers, strict=True)]
    return [(run, request) for run, request in moved if request is not None]
