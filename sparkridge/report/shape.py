"""The shape of `Model.report`, and of the rows of a coefficient table. A model saved long ago lacks later keys."""

from typing import Any, NamedTuple, TypedDict

INTERCEPT = "intercept"
Metrics = dict[str, Any]  # Keyed as the loss's `titles` are, with any curves and counts.


class Effect(TypedDict):
    name: str
    coefficient: float
    per_sd: float  # The coefficient times its feature's standard deviation.


class SelectionReport(TypedDict, total=False):
    method: str
    reg_params: list[float]
    losses: list[float]
    nonzeros: list[float]  # With an L1 penalty: how many coefficients remain, as a mean over the folds.
    wild_cells: dict[str, Any]  # The count of `rows` that lambda wasn't judged on, their `columns`, any `first_row`.
    losses_without_wild_cells: list[float | None]


class Report(TypedDict, total=False):
    data: str
    rows: int
    dropped_rows: int
    filled_cells: int
    named_columns: bool
    label: str
    positive: str | None
    label_mean: float
    baseline_intercept: float  # Of the best model without features.
    weight: str | None
    offset: str | None
    exposure: str | None
    features: list[str]  # The numeric columns.
    inputs: int  # Their summed width.
    categorical: list[str]
    levels: dict[str, int]  # For each category that isn't hashed.
    case_twins: dict[str, list[list[str]]]  # Levels that differ only in letter case.
    width: int
    nonzero: int  # Coefficients.
    loss: str
    power: float | None
    l1_ratio: float
    dispersion: float | None  # Pearson's, under a log link.
    standardized: bool
    mostly_zeros: bool
    dense_columns: int  # Of mostly-zero data, which are standardized all the same.
    runtime: str
    engine: str
    solver: str
    approximate: bool
    converged: bool
    fell_short: bool
    refined: bool
    tolerance: float
    passes: int
    partitions: int | None
    principal_directions: int | None
    rank: int | None
    reg_param: float
    robust: bool
    intercept: float
    has_intercept: bool
    largest_coefficients: list[Effect]
    training: Metrics
    validation: Metrics
    test: Metrics
    selection: SelectionReport
    diagnostics: dict[str, Any]


class Terms(NamedTuple):
    """Some rows of the coefficient table."""

    names: list[str]
    columns: dict[str, Any]
    total: int  # How many rows the whole table has.
