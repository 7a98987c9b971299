"""A fit that is ready to solve: the data is open, and the engine has made its first passes."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from sparkridge.engines.choice import open_engine
from sparkridge.engines.engine import Engine, Needs
from sparkridge.errors import option, require
from sparkridge.model import Model
from sparkridge.numerics.losses import LOSSES, Loss
from sparkridge.numerics.subsets import Indices
from sparkridge.numerics.sums import View
from sparkridge.options import Options
from sparkridge.readers.table import Doubt
from sparkridge.runtime.dataset import Dataset
from sparkridge.training.categories import references, with_levels
from sparkridge.training.holdout import Holdout, Trial, hold_out
from sparkridge.training.keys import count_keys
from sparkridge.training.problem import Problem
from sparkridge.training.solvers import Solution
from sparkridge.training.training_data import open_test_data, open_training_data, unnamed_columns

# Held-out rows are drawn again, up to so many times, while they take all of a rare class.
DRAWS = 30


@dataclass
class Setup:
    dataset: Dataset
    options: Options
    holdout: Holdout
    engine: Engine
    test: Dataset | None

    @cached_property
    def mostly_zeros(self) -> bool:
        tally, inputs = self.engine.tally, self.engine.layout.width or 0
        return self.options.standardize is None and 2 * tally.nonzeros < tally.fitted_rows * inputs

    @property
    def standardize(self) -> bool:
        return not self.mostly_zeros if self.options.standardize is None else bool(self.options.standardize)

    @cached_property
    def dense_columns(self) -> Indices:
        """The engine's numeric columns, or in mostly-zero data those that are mostly not zero."""
        engine = self.engine
        if not self.mostly_zeros:
            return np.arange(engine.numeric)
        # Columns were counted as they were read, before a LIBSVM file's base was known.
        base = (engine.layout.index_base or 0) * (self.dataset.layout.width is None)
        return np.flatnonzero(np.isin(np.flatnonzero(engine.active), engine.tally.dense_columns - base))

    def problem(self, view: View, whole: Problem | None = None) -> Problem:
        """Standardizing barely penalizes a rare feature, so by default only dense columns are standardized."""
        options = self.options
        standardized = self.dense_columns if self.standardize or self.mostly_zeros else np.empty(0, int)
        rest = self._references, options.rank, options.seed, whole, options.l1_ratio
        return Problem(self.engine, view, bool(options.intercept), standardized, *rest)

    @cached_property
    def _references(self) -> list[Indices]:
        """For each category that has a reference level, the engine's columns that may be it, in order of choice."""
        engine, named = self.engine, references(self.dataset, self.options)
        first, columns = len(engine.active) - engine.layout.indicators, np.flatnonzero(engine.active)
        spans = [
            np.arange(*np.searchsorted(columns, span))
            for span in pairwise(first + np.array(engine.layout.level_starts))
        ]
        for number, code in named.items():
            spans[number] = spans[number][columns[spans[number]] == first + engine.layout.level_starts[number] + code]
            has_rows = engine.moments(self.holdout.final).mean[spans[number]].any()
            require(
                has_rows,
                f"{option('reference')}: no training row has that level of {engine.layout.categorical[number]!r}",
            )
        # Without an intercept, one category's levels take its place, as in R.
        unnamed = [number for number, span in enumerate(spans) if len(span) and number not in named]
        return [span for number, span in enumerate(spans) if self.options.intercept or [number] != unnamed[:1]]

    @cached_property
    def final(self) -> Problem:
        problem, name = self.problem(self.holdout.final), self.dataset.table.name
        loss = self.engine.loss
        require(
            self.can_train(problem.view),
            f"{name} has {loss.no_baseline} in its training rows, which {loss.name} loss can't fit",
        )
        return problem

    def can_train(self, view: View) -> bool:
        return bool(np.isfinite(self.engine.baseline(view)))

    @cached_property
    def trials(self) -> list[Trial]:
        """With very few rows, those that lack training or held-out rows are left out."""
        trials, is_forward = self.holdout.trials, self.options.time is not None
        weights = [self.engine.moments(view).weight for view in (*(t.training for t in trials), self.holdout.final)]
        with_held_out = weights[1:] if is_forward else weights[-1:] * len(trials)
        kept = [t for t, own, both in zip(trials, weights, with_held_out, strict=False) if 0 < own < both * (1 - 1e-12)]
        # Periods can't be drawn again, so the first ones may have to wait for a rare label.
        return [trial for trial in kept if not is_forward or self.can_train(trial.training)]

    def trial_problems(self) -> list[Problem]:
        advice, final = f"to choose lambda on held-out rows; give a single {option('reg_param')}", self.final
        require(self.trials, f"{self.dataset.table.name} has too few rows {advice}")
        require(
            all(self.can_train(trial.training) for trial in self.trials),
            f"a fold has {self.engine.loss.no_baseline}: the other labels are too rare {advice}",
        )
        return [self.problem(trial.training, final) for trial in self.trials]

    def model(self, solution: Solution, view: View, reg_param: float) -> Model:
        engine = self.engine
        intercept = engine.intercept(solution.w, solution.b) if self.options.intercept else 0.0
        inputs = engine.layout, self.holdout.maps[view.feature_map], unnamed_columns(self.dataset)
        return Model(engine.spread_out(solution.w), intercept, *inputs, reg_param)


def set_up(data: Any, options: Options) -> AbstractContextManager[Setup]:
    loss, solver = LOSSES[options.loss], option("solver", options.solver)
    require(loss.quadratic or options.solver not in ("closed", "cg"), f"{solver} needs squared loss; use auto")
    require(
        loss.quadratic or options.engine != "summary", f"{option('engine', 'summary')} needs squared loss; use auto"
    )
    require(
        options.step or options.solver not in ("gd", "local") or np.isfinite(loss.most_curvature),
        f"under {loss.name} loss no step is always safe, so {solver} needs a {option('step')}",
    )
    require(
        options.exposure is None or loss.link_name == "log",
        f"{option('exposure')} needs poisson, gamma or tweedie loss. For others, use {option('offset')}",
    )
    return open_training_data(data, options, partial(_first_pass, options))


@contextmanager
def _first_pass(options: Options, dataset: Dataset) -> Iterator[Setup]:
    dataset = dataset.read_as(with_levels(dataset, options), dataset.numbered)
    references(dataset, options)  # Refuses a wrong one before the work.
    with open_test_data(dataset, options) as test:
        layout, key_counts = count_keys(dataset)
        dataset = dataset.read_as(layout, dataset.numbered)
        for draw in range(DRAWS):
            holdout = hold_out(dataset, options, key_counts, draw)
            with open_engine(dataset, _needs(options, holdout, layout.loss), options.engine_choice) as engine:
                setup, tally = Setup(dataset, options, holdout, engine, test), engine.tally
                if engine.loss.two_classes and tally.minus_ones and tally.zeros:
                    raise Doubt(f"{dataset.table.name} has both -1 and 0 as labels")
                negatives, views = tally.minus_ones + tally.zeros, [holdout.final, *(t.training for t in setup.trials)]
                is_hopeless = draw == DRAWS - 1 or options.time is not None or not 1 < negatives < tally.rows - 1
                if is_hopeless or not engine.loss.no_baseline or all(map(setup.can_train, views)):
                    yield setup
                    return


def _needs(options: Options, holdout: Holdout, loss: Loss) -> Needs:
    return Needs(
        training=[holdout.final, *(trial.training for trial in holdout.trials)],
        others=[*(trial.held_out for trial in holdout.trials), *filter(None, [holdout.test])],
        maps=holdout.maps,
        loss=loss,
        count_nonzeros=options.standardize is None,
        unpenalized=0 in (options.reg_param or ()),
        # An elastic net can keep far more terms than there are rows, and solves a square system in those.
        takes_short_factors=options.solver in ("auto", "closed") and not (options.rank or options.l1_ratio % 1),
        partitions=options.solver in ("divide", "local"),
    )
