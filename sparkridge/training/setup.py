"""A fit that is ready to solve: the data is open, and the engine has made its first passes."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from sparkridge.engines.choice import open_engine, with_known_width
from sparkridge.engines.engine import Engine, Needs
from sparkridge.errors import option, require
from sparkridge.model import Model
from sparkridge.model.applying import open_matched
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.losses import LOGISTIC, LOSSES
from sparkridge.numerics.sums import View
from sparkridge.options import Applying, Options, Reading
from sparkridge.readers.memory import WEIGHT
from sparkridge.readers.roles import assign_roles, kinds_that_matter
from sparkridge.readers.table import Doubt
from sparkridge.runtime.dataset import Dataset, T
from sparkridge.runtime.opening import open_dataset
from sparkridge.runtime.survey import with_true_kinds
from sparkridge.training.holdout import Holdout, hold_out
from sparkridge.training.problem import Problem
from sparkridge.training.solvers import Solution


@contextmanager
def open_training_data(
    data: Any, options: Options, first_pass: Callable[[Dataset], AbstractContextManager[T]], trust_pickles: bool = False
) -> Iterator[T]:
    """What `first_pass` makes of the data. After a Doubt, all cells are counted, and it starts again."""
    if isinstance(data, tuple) and len(data) == 3:
        options = replace(options, weight=WEIGHT)
    with open_dataset(data, options, options.label, trust_pickles) as dataset, ExitStack() as stack:
        ready = None
        with suppress(Doubt):
            ready = stack.enter_context(first_pass(_with_roles(dataset, options, guessed=True)))
        if ready is None:
            doubted = [column for column in kinds_that_matter(dataset.table, options) if column.kind != "vector"]
            dataset = with_true_kinds(dataset, [c.name for c in doubted if c.kind != "text" or not c.sure])
            ready = stack.enter_context(first_pass(_with_roles(dataset, options, guessed=False)))
        yield ready


def _with_roles(dataset: Dataset, options: Options, guessed: bool) -> Dataset:
    numbered = options.selects or options.split is not None
    dataset = dataset.read_as(assign_roles(dataset.table, options, guessed), numbered)
    if options.quadratic or options.missing == "mean" or options.test is not None:
        dataset = with_known_width(dataset)
        FeatureMap(quadratic=options.quadratic).width(dataset.layout.width or 0)  # Refuses one that is too wide.
    return dataset


@contextmanager
def open_test_data(training: Dataset, options: Options, trust_pickles: bool = False) -> Iterator[Dataset | None]:
    """A test set must have labels, and its bad cells are treated as in training."""
    if options.test is None:
        yield None
        return
    applying = Applying(**{field.name: getattr(options, field.name) for field in fields(Reading)})
    with open_matched(options.test, training.layout, unnamed_columns(training), applying, trust_pickles) as test:
        label = training.layout.label
        require(test.layout.label, f"{test.table.name} has no label column {label!r}, so it can't be a test set")
        yield test.read_as(replace(test.layout, scoring=False))


def unnamed_columns(dataset: Dataset) -> int | None:
    return None if dataset.table.named else len(dataset.table.own_columns)


@dataclass
class Setup:
    dataset: Dataset
    options: Options
    plan: Holdout
    engine: Engine
    test: Dataset | None

    @cached_property
    def mostly_zeros(self) -> bool:
        tally = self.engine.tally
        return self.options.standardize is None and 2 * tally.nonzeros < tally.fitted_rows * (
            self.engine.layout.width or 0
        )

    @property
    def standardize(self) -> bool:
        """Standardizing barely penalizes a rare feature, so by default mostly-zero data is left as it is."""
        return not self.mostly_zeros if self.options.standardize is None else bool(self.options.standardize)

    def problem(self, view: View, whole: Problem | None = None) -> Problem:
        numeric = self.plan.maps[0].width(self.engine.layout.width or 0)  # Hashed indicators come after these.
        standardized = int(self.engine.active[:numeric].sum()) * self.standardize
        options = self.options
        return Problem(self.engine, view, options.intercept, standardized, options.rank, options.seed, whole)

    @cached_property
    def final(self) -> Problem:
        problem, tally, name = self.problem(self.plan.final), self.engine.tally, self.dataset.table.name
        if self.engine.loss.name == LOGISTIC.name:
            require(not (tally.minus_ones and tally.zeros), f"{name} has both -1 and 0 as labels; use 0/1 or -1/1")
            require(
                _has_both_classes(problem), f"{name} has only one class in its training rows; logistic loss needs two"
            )
        return problem

    def trials(self) -> tuple[list[Problem], list[View]]:
        """The training problems and their held-out views. With very few rows, trials that lack either are left out."""
        whole = self.final.moments.weight * (1 - 1e-12)
        trials = [trial for trial in self.plan.trials if 0 < self.engine.moments(trial.training).weight < whole]
        problems = [self.problem(trial.training, self.final) for trial in trials]
        advice = f"to choose lambda on held-out rows; give a single {option('reg_param')}"
        require(trials, f"{self.dataset.table.name} has too few rows {advice}")
        if self.engine.loss.name == LOGISTIC.name:
            require(all(map(_has_both_classes, problems)), f"one class has too few rows {advice}")
        return problems, [trial.held_out for trial in trials]

    def model(self, solution: Solution, view: View, reg_param: float) -> Model:
        engine = self.engine
        intercept = engine.intercept(solution.w, solution.b) if self.options.intercept else 0.0
        inputs = engine.layout, self.plan.maps[view.feature_map], unnamed_columns(self.dataset)
        return Model(engine.spread_out(solution.w), intercept, *inputs, engine.loss.name, reg_param)


def _has_both_classes(problem: Problem) -> bool:
    return 1e-12 < problem.label_mean < 1 - 1e-12


def set_up(data: Any, options: Options) -> AbstractContextManager[Setup]:
    return open_training_data(data, options, partial(_first_pass, options))


@contextmanager
def _first_pass(options: Options, dataset: Dataset) -> Iterator[Setup]:
    with open_test_data(dataset, options) as test:
        plan = hold_out(dataset, options)
        needs = Needs(
            training=[plan.final, *(trial.training for trial in plan.trials)],
            others=[*(trial.held_out for trial in plan.trials), *filter(None, [plan.test])],
            maps=plan.maps,
            loss=LOSSES[options.loss],
            count_nonzeros=options.standardize is None,
            unpenalized=0 in (options.reg_param or ()),
        )
        with open_engine(dataset, needs, options.engine_choice) as engine:
            yield Setup(dataset, options, plan, engine, test)
