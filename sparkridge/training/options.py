"""Everything that can be said about a fit, checked before any data is read."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from sparkridge.errors import require

SOLVERS = ("auto", "closed", "cg", "lbfgs", "gd", "divide", "local")
APPROXIMATE_SOLVERS = ("gd", "divide", "local")
CHOICES = {
    "loss": ("squared", "logistic"),
    "missing": ("error", "drop", "mean"),
    "solver": SOLVERS,
    "engine": ("auto", "summary", "block"),
}
MAX_FOLDS = 100


def require_number(value: Any, name: str, zero: bool = False) -> None:
    valid = isinstance(value, Real) and math.isfinite(value) and (float(value) > 0 or (zero and value == 0))
    require(valid, f"{name} must be a finite number {'of at least' if zero else 'above'} 0, not {value!r}")


def require_whole(value: Any, name: str, low: int, high: float = math.inf) -> None:
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    require(
        isinstance(value, Integral) and low <= int(value) <= high,
        f"{name} must be a whole number {span}, not {value!r}",
    )


@dataclass
class Options:
    """The keywords of `sparkridge.fit`. docs/fitting.md explains each."""

    label: str | int | None = None
    reg_param: Any = None  # One lambda, several, or None for an automatic grid.
    folds: int = 5
    intercept: bool = True
    standardize: bool | None = None
    loss: str = "squared"
    weight: str | int | None = None
    drop: Sequence[str | int] = ()
    categorical: Sequence[str | int] = ()
    hash_bits: int = 18
    missing: str = "error"
    header: bool | None = None
    quadratic: bool = False
    split: Sequence[float] | None = None
    test: Any = None
    solver: str = "auto"
    engine: str = "auto"
    rank: int | None = None
    step: float | None = None
    tolerance: float = 1e-9
    iterations: int | None = None
    seed: int = 0
    master: str | None = None
    progress: bool = True
    diagnostics: bool = False  # Adds the coefficient path and a sample of predictions to the report.

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            require(
                getattr(self, name) in choices,
                f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}",
            )
        self.drop, self.categorical = (
            [keys] if isinstance(keys, str | int) else [] if keys is None else list(keys)
            for keys in (self.drop, self.categorical)
        )
        if self.reg_param is not None:
            given = list(self.reg_param) if hasattr(self.reg_param, "__iter__") else [self.reg_param]
            require(given, "reg_param is an empty list")
            for value in given:
                require_number(value, "reg_param", zero=True)
            self.reg_param = sorted({float(value) for value in given}, reverse=True)
        for name in ("label", "weight"):
            require(
                isinstance(getattr(self, name), str | Integral | None),
                f"{name} must be a column's name or position; arrays go in as (X, y, weights)",
            )
        require_whole(self.folds, "folds", 2, MAX_FOLDS)
        require_whole(self.hash_bits, "hash_bits", 1, 25)
        require_whole(self.seed, "seed", 0)
        self.seed = int(self.seed)
        require_number(self.tolerance, "tolerance")
        for name in ("rank", "iterations"):
            if getattr(self, name) is not None:
                require_whole(getattr(self, name), name, 1)
        if self.step is not None:
            require_number(self.step, "step")
            require(self.solver in ("gd", "local"), "only the solvers gd and local take a step")
        if self.split is not None:
            require(
                isinstance(self.split, Sized) and len(self.split) == 3,
                "split takes three shares: training, validation and test",
            )
            for share in self.split:
                require_number(share, "each share of split")
            require(self.test is None, "give either a split or a test set, not both")
        if self.loss != "squared":
            require(self.solver not in ("closed", "cg"), f"the solver {self.solver} needs squared loss; use auto")
            require(self.engine != "summary", "the summary engine needs squared loss; use auto")
        require(
            self.engine in ("auto", self.engine_choice),
            f"the solver {self.solver} needs the {self.engine_choice} engine",
        )

    @property
    def engine_choice(self) -> str:
        return {"closed": "summary", "divide": "block", "local": "block"}.get(self.solver, self.engine)

    @property
    def selects(self) -> bool:
        return self.reg_param is None or len(self.reg_param) > 1

    @property
    def approximate(self) -> bool:
        return self.solver in APPROXIMATE_SOLVERS or self.rank is not None
