"""Everything that can be said about reading, fitting and predicting, with its default and its check."""

import codecs
import math
import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal

from sparkridge.errors import SparkRidgeError, option, require

Name = str | int  # Of a column, or its position.
ALL_TEXT = ":text"

SOLVERS = ("auto", "closed", "cg", "lbfgs", "gd", "divide", "local")
APPROXIMATE_SOLVERS = ("gd", "divide", "local")
CHOICES: dict[str, tuple[Any, ...]] = {
    "header": (True, False),
    "decimal": (".", ","),
    "index_base": (0, 1),
    "loss": ("squared", "logistic", "poisson", "gamma", "tweedie"),
    "missing": ("error", "drop", "mean"),
    "solver": SOLVERS,
    "engine": ("auto", "summary", "block"),
}
KEY_ROLES: tuple[Literal["group", "time"], ...] = ("group", "time")
ROLES = ("label", "weight", "offset", "exposure", *KEY_ROLES)  # Each names a column that isn't a feature.
MAX_FOLDS = 100
HASH_BITS = 18
USUAL_SPLIT = (0.8, 0.1, 0.1)


def require_number(value: Any, name: str, zero: bool = False) -> None:
    valid = isinstance(value, Real) and math.isfinite(value) and (float(value) > 0 or (zero and value == 0))
    require(valid, f"{name} must be a finite number {'of at least' if zero else 'above'} 0, not {value!r}")


def require_whole(value: Any, name: str, low: int, high: float = math.inf) -> None:
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    require(
        isinstance(value, Integral) and low <= int(value) <= high,
        f"{name} must be a whole number {span}, not {value!r}",
    )


def require_column(key: Any, name: str) -> None:
    require(
        isinstance(key, str | Integral) and not isinstance(key, bool),
        f"{option(name)} takes a column's name or position, not {key!r:.40}"
        + f"; for all text columns, give {ALL_TEXT!r}" * (name == "categorical")
        + "; arrays go in as one tuple: fit((X, y)) or fit((X, y, weights))" * hasattr(key, "shape"),
    )


def _column_list(keys: Any, name: str) -> list[Name]:
    several = isinstance(keys, Iterable) and not isinstance(keys, str)
    listed = list(keys) if several else [] if keys is None else [keys]
    for key in listed:
        require_column(key, name)
    return listed


@dataclass(kw_only=True)
class Reading:
    """How data is read, whatever is then done with its columns. None leaves a matter to the data."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    index_base: int | None = None
    master: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        self._require_choices("decimal", "index_base", "header")
        if self.separator is not None:
            self.separator = "\t" if self.separator in ("tab", r"\t") else self.separator
            require(
                isinstance(self.separator, str)
                and re.fullmatch(r'[^"\r\n\w]', self.separator)
                and self.separator.isascii(),
                f"{option('separator')} must be one ASCII symbol, such as ';', or the word tab, not {self.separator!r}",
            )
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise SparkRidgeError(
                f"{option('encoding')} must name a text encoding, such as cp1252 or utf-16, not {self.encoding!r}"
            ) from None
        self.encoding = codecs.lookup(self.encoding).name.removesuffix("-sig")

    def reading(self) -> dict[str, Any]:
        """These fields alone. A subclass's may hold data."""
        return {field.name: getattr(self, field.name) for field in fields(Reading)}

    def _require_choices(self, *names: str) -> None:
        for name in names:
            value, choices = getattr(self, name), CHOICES[name]
            require(
                value in (*choices, getattr(type(self), name)),
                f"{option(name)} must be one of {', '.join(map(repr, choices))}, not {value!r}",
            )


@dataclass(kw_only=True)
class Applying(Reading):
    """What can be said about the data that a model predicts on."""

    label: Name | None = None
    keep: Sequence[Name] = ()
    missing: str | None = None  # None: as in training.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_choices("missing")


@dataclass(kw_only=True)
class Options(Reading):
    """The keywords of `sparkridge.fit`. docs/fitting.md explains each."""

    label: Name | None = None
    reg_param: Any = None  # One lambda, several, or None for an automatic grid.
    folds: int = 5
    intercept: bool = True
    standardize: bool | None = None
    loss: str = "squared"
    power: float | None = None
    l1_ratio: float = 0.0
    weight: Name | None = None
    offset: Name | None = None
    exposure: Name | None = None
    group: Name | None = None
    time: Name | None = None
    features: Sequence[Name] | None = None
    drop: Sequence[Name] = ()
    categorical: Sequence[Name] = ()
    hash_bits: int | None = None  # Given, it hashes every category.
    reference: Mapping[Name, Any] | None = None
    positive: Any = None
    robust: bool = False
    missing: str = "error"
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
    progress: bool = True
    diagnostics: bool = False  # Adds the coefficient path and a sample of predictions to the report.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_choices("loss", "missing", "solver", "engine")
        self.drop, self.categorical = _column_list(self.drop, "drop"), _column_list(self.categorical, "categorical")
        if self.features is not None:
            self.features = _column_list(self.features, "features")
        for name in ROLES:
            if getattr(self, name) is not None:
                require_column(getattr(self, name), name)
        if self.reg_param is not None:
            given = list(self.reg_param) if hasattr(self.reg_param, "__iter__") else [self.reg_param]
            require(given, f"{option('reg_param')} is an empty list")
            for value in given:
                require_number(value, option("reg_param"), zero=True)
            self.reg_param = sorted({float(value) for value in given}, reverse=True)
        require_whole(self.folds, option("folds"), 2, MAX_FOLDS)
        if self.hash_bits is not None:
            require_whole(self.hash_bits, option("hash_bits"), 1, 25)
        require(isinstance(self.reference, Mapping | None), f"{option('reference')} must map columns to their levels")
        for name in ("reference", "robust"):
            require(
                not getattr(self, name) or self.reg_param == [0],
                f"{option(name)} is for an unpenalized fit; add {option('reg_param', 0)}",
            )
            require(not (getattr(self, name) and self.rank), f"{option(name)} doesn't go with {option('rank')}")
        require_whole(self.seed, option("seed"), 0)
        self.seed = int(self.seed)
        require_number(self.tolerance, option("tolerance"))
        for name in ("rank", "iterations"):
            if getattr(self, name) is not None:
                require_whole(getattr(self, name), option(name), 1)
        if self.step is not None:
            require_number(self.step, option("step"))
            require(self.solver in ("gd", "local"), f"only the solvers gd and local take a {option('step')}")
        if self.split is not None:
            require(
                isinstance(self.split, Sized) and len(self.split) == 3,
                f"{option('split')} takes three shares: training, validation and test",
            )
            for share in self.split:
                require_number(share, f"each share of {option('split')}")
        for pair in (("split", "test"), ("offset", "exposure"), KEY_ROLES):
            is_one = any(getattr(self, name) is None for name in pair)
            require(is_one, f"give either {' or '.join(map(option, pair))}, not both")
        self._check_loss_and_penalty()
        solver = option("solver", self.solver)
        require(self.engine in ("auto", self.engine_choice), f"{solver} needs {option('engine', self.engine_choice)}")

    def _check_loss_and_penalty(self) -> None:
        if self.power is not None:
            require(self.loss == "tweedie", f"{option('power')} needs {option('loss', 'tweedie')}")
            require(
                isinstance(self.power, Real) and 1 < float(self.power) < 2,
                f"{option('power')} must be between 1 (poisson loss) and 2 (gamma), not {self.power!r}",
            )
        require(
            isinstance(self.l1_ratio, Real) and 0 <= float(self.l1_ratio) <= 1,
            f"{option('l1_ratio')} must be a number from 0 to 1, not {self.l1_ratio!r}",
        )
        self.l1_ratio = float(self.l1_ratio)
        if self.l1_ratio:
            require(self.solver in ("auto", "lbfgs"), f"{option('l1_ratio')} needs the solver auto or lbfgs")
            require(self.rank is None, f"{option('l1_ratio')} doesn't go with {option('rank')}")

    @property
    def holds_out(self) -> bool:
        return self.selects or self.split is not None

    @property
    def engine_choice(self) -> str:
        return {"closed": "summary", "divide": "block", "local": "block"}.get(self.solver, self.engine)

    @property
    def selects(self) -> bool:
        return self.reg_param is None or len(self.reg_param) > 1

    @property
    def approximate(self) -> bool:
        return self.solver in APPROXIMATE_SOLVERS or self.rank is not None
