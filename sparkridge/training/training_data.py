"""Open the training data and a test set, and settle what their columns are."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from sparkridge.engines.choice import with_known_width
from sparkridge.model.applying import open_matched, with_labels
from sparkridge.numerics.features import FeatureMap
from sparkridge.options import Applying, Options
from sparkridge.readers.memory import WEIGHT
from sparkridge.readers.roles import assign_roles, kinds_that_matter
from sparkridge.readers.table import Doubt
from sparkridge.runtime.dataset import Dataset, T
from sparkridge.runtime.opening import open_dataset
from sparkridge.runtime.survey import with_true_kinds

# Gets a data set whose columns have their roles.
FirstPass = Callable[[Dataset], AbstractContextManager[T]]


@contextmanager
def open_training_data(
    data: Any, options: Options, first_pass: FirstPass[T], trust_pickles: bool = False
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
    layout = assign_roles(dataset.table, options, guessed)
    dataset = dataset.read_as(layout, numbered=options.holds_out)
    if options.quadratic or options.missing == "mean" or options.test is not None or layout.categorical:
        numbers = replace(layout, categorical=(), categories=(), label=None, offset=None, key=None, scoring=True)
        known = with_known_width(dataset.read_as(numbers)).layout
        dataset.layout = replace(layout, features=known.features, index_base=known.index_base)
        FeatureMap(quadratic=options.quadratic).width(known.width or 0)  # Refuses one that is too wide.
    return dataset


@contextmanager
def open_test_data(training: Dataset, options: Options, trust_pickles: bool = False) -> Iterator[Dataset | None]:
    """A test set must have labels, and its bad cells are treated as in training."""
    if options.test is None:
        yield None
        return
    applying = Applying(**options.reading())
    with open_matched(options.test, training.layout, unnamed_columns(training), applying, trust_pickles) as test:
        yield with_labels(test, training.layout.label)


def unnamed_columns(dataset: Dataset) -> int | None:
    return None if dataset.table.named else len(dataset.table.own_columns)
