"""Coefficients, together with everything needed to read them and to apply them to new data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from sparkridge.locations import PathLike
from sparkridge.model import evaluation, model_file
from sparkridge.model.applying import open_matched, warn_of_unseen, with_labels
from sparkridge.model.terms import Inference, Names
from sparkridge.numerics.block import Block
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.merging import merge_dicts
from sparkridge.numerics.scores import Scores
from sparkridge.numerics.subsets import Indices
from sparkridge.optimize.driver import Vector
from sparkridge.options import Applying
from sparkridge.readers.table import Layout
from sparkridge.report import notebook, summary_of_fit, terminal
from sparkridge.report.shape import INTERCEPT, Metrics, Report, Terms

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

TERMS_SHOWN = 30  # A longer table is shown by its largest effects.


@dataclass(frozen=True, eq=False)
class Model:
    """Coefficients are in the input's own units: numeric features, their products, levels, then hash buckets."""

    coefficients: Vector
    intercept: float
    layout: Layout = field(repr=False)
    feature_map: FeatureMap = field(repr=False)
    unnamed_columns: int | None = field(repr=False)  # How many columns the training data had, if it had no header.
    reg_param: float = 0.0
    report: Report = field(default_factory=Report, repr=False)
    inference: Inference | None = field(default=None, repr=False)

    @property
    def loss(self) -> str:
        return self.layout.loss.name

    def feature_name(self, index: int) -> str:
        return next(Names(self.layout, self.feature_map)(np.array([index])))

    @cached_property
    def feature_names(self) -> list[str]:
        return list(Names(self.layout, self.feature_map)(np.arange(len(self.coefficients))))

    def table(self) -> "DataFrame":
        """Each term's `estimate`, and with lambda 0 its standard error, test, 95% interval and any note."""
        import pandas as pd

        terms = self.terms()
        return pd.DataFrame(terms.columns, pd.Index(terms.names, name="term"))

    def terms(self, indices: Indices | None = None, with_intercept: bool = True) -> Terms:
        """The table's rows for the coefficients at `indices`, or for all."""
        names = self.feature_names if indices is None else list(Names(self.layout, self.feature_map)(indices))
        numbers = np.append(0, 1 + (np.arange(len(names)) if indices is None else indices))
        estimates = np.append(self.intercept, self.coefficients[numbers[1:] - 1])
        has_intercept = self.report.get("has_intercept", bool(self.intercept))
        shown = slice(not (has_intercept and with_intercept), None)
        columns = (
            self.inference.columns(numbers[shown], estimates[shown])
            if self.inference
            else {"estimate": estimates[shown]}
        )
        if self.layout.loss.link_name != "identity":
            with np.errstate(over="ignore"):
                columns["exp(estimate)"] = np.exp(columns["estimate"])
            columns |= {"note": columns.pop("note")} if self.inference else {}
        return Terms([self._intercept_name, *names][shown], columns, len(self.coefficients) + has_intercept)

    @property
    def _intercept_name(self) -> str:
        return f"({INTERCEPT})" if any(column.name == INTERCEPT for column in self.layout.features) else INTERCEPT

    def _largest_terms(self, with_intercept: bool) -> Terms:
        effects, indices = [effect for effect in self.report["largest_coefficients"] if effect["coefficient"]], []
        for effect in effects:  # A hash bucket is named after a category in it, so the value is the key.
            equal = np.flatnonzero(self.coefficients == effect["coefficient"])
            names = self.terms(equal, with_intercept=False).names
            indices.append(equal[names.index(effect["name"]) if effect["name"] in names else 0])
        terms = self.terms(np.array(indices, int), with_intercept)
        terms.names[len(terms.names) - len(effects) :] = [effect["name"] for effect in effects]
        return terms

    def _shown(self, most: int) -> tuple[Report, Terms, list[str]]:
        notes = self.inference.notes if self.inference else {}
        noted: dict[str, list[str]] = {}
        numbers = np.array(sorted(notes), int)
        names = [self._intercept_name] * (0 in notes) + self.terms(numbers[numbers > 0] - 1, with_intercept=False).names
        for number, name in zip(numbers.tolist(), names, strict=True):
            noted.setdefault(notes[number], []).append(name)
        has_errors = self.inference.has_errors if self.inference else None
        terms = self.terms() if len(self.coefficients) < most else self._largest_terms(with_intercept=True)
        return (
            self.report,
            terms,
            summary_of_fit.remarks(self.report, noted, has_errors, len(terms.names) < terms.total),
        )

    def summary(self, most: int = TERMS_SHOWN, where_all: str = "table() has all") -> str:
        """What `sparkridge fit` prints. A table of over `most` terms is cut to its largest effects."""
        return terminal.fit_text(*self._shown(most), where_all)

    def _repr_html_(self) -> str:
        return notebook.fit_html(*self._shown(2 * TERMS_SHOWN))

    def plot(self) -> "Figure":
        """The figure of --figure. The coefficient path and predicted against actual need `fit(diagnostics=True)`."""
        from sparkridge.report.diagnostics import diagnostics_figure

        return diagnostics_figure(self.report, self._largest_terms(with_intercept=False))

    @cached_property
    def _with_unseen(self) -> Vector:
        """The coefficients, and then what an unseen level of each category adds."""
        if not self.layout.categories:
            return self.coefficients
        # The estimates of levels that separate are arbitrary. If the reference level does, the intercept's is too.
        notes = self.inference.notes if self.inference else {}
        is_arbitrary = np.zeros(len(self.coefficients) + 1, bool)
        is_arbitrary[[term for term, note in notes.items() if note == "separated"]] = True
        unseen, first = [], len(self.coefficients) - self.layout.indicators
        for start, end in pairwise(first + np.array(self.layout.level_starts)):
            levels, counts = self.coefficients[start:end], is_arbitrary[1:][start:end] == is_arbitrary[0]
            unseen.append(0 if self.reg_param or start == end else levels[counts if counts.any() else ...].mean())
        return np.append(self.coefficients, unseen)

    def linear_part(self, block: Block) -> Vector:
        """The margins without any offset."""
        pieces = self.feature_map.apply(block)
        return np.concatenate([piece.design.times(self._with_unseen) for piece in pieces]) + self.intercept

    def predictions(self, block: Block, linear: Vector | None = None) -> Vector:
        margins = block.with_offset(self.linear_part(block) if linear is None else linear)
        return np.asarray(self.layout.loss.prediction(margins))

    def scores(self, block: Block, linear: Vector | None = None) -> Scores:
        linear = self.linear_part(block) if linear is None else linear
        loss, report = self.layout.loss, self.report
        baseline = report.get("baseline_intercept", loss.link(report.get("label_mean", 0.0)))
        return loss.scores(linear, block.offset, block.t, block.weights, float(baseline))

    def predict(self, data: Any, **reading: Any) -> Any:
        """Predicted means, offset included, in input order. Under logistic loss they are probabilities.

        A Spark DataFrame comes back with a `prediction` column, an RDD as an RDD, and anything else as an array.
        `reading` takes `missing`, `header`, `separator`, `decimal`, `encoding` and `index_base`, as `fit` does.
        """
        with open_matched(data, self.layout, self.unnamed_columns, Applying(**reading)) as dataset:
            inputs = dataset.read_as(replace(dataset.layout, label=None, weight=None))
            return inputs.with_predictions(self._predict_blocks, warn_of_unseen)

    def _predict_blocks(self, blocks: Iterator[Block]) -> Iterator[Any]:
        """Each block's predictions, and then the unseen levels of them all."""
        unseen: dict[str, Any] = {}
        for block in blocks:
            unseen = merge_dicts(unseen, block.unseen)
            yield self.predictions(block)
        yield unseen

    def evaluate(self, data: Any, **reading: Any) -> Metrics:
        """The metrics of `report["validation"]`, on labelled data. `reading` is as for `predict`, and takes `label`."""
        with open_matched(data, self.layout, self.unnamed_columns, Applying(**reading)) as dataset:
            (metrics,) = evaluation.evaluate([self], with_labels(dataset, self.layout.label))
        return {key: value for key, value in metrics.items() if key not in evaluation.COUNTS}

    def save(self, path: PathLike) -> None:
        model_file.write(path, self)


def load(path: PathLike) -> Model:
    return Model(**model_file.read(path))
