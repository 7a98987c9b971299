"""The script's command line, and the data that it names."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from sparkridge.assignment.guards import ENGINES
from sparkridge.assignment.training_set import MiniBatches, TrainingSet, prepare
from sparkridge.engines.choice import with_known_width
from sparkridge.errors import option, require
from sparkridge.flags import SHARED_FLAGS, add_column_flags, add_reading_flags
from sparkridge.options import Options, require_number, require_whole
from sparkridge.outputs import check_outputs, in_folder
from sparkridge.readers.table import listed
from sparkridge.runtime.cluster import PACKAGE, spark_errors
from sparkridge.runtime.dataset import Dataset
from sparkridge.runtime.session import spark_context
from sparkridge.runtime.spark import SparkDataset
from sparkridge.training.training_data import open_test_data, open_training_data


def parse_arguments(outputs: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="spark-submit train_linear_regression.py", description="Answer the assignment's Questions 2 to 8."
    )
    parser.add_argument("--train", metavar="PATH", help="training data (default: the synthetic sample in data/)")
    parser.add_argument("--test", metavar="PATH", help="test data")
    add_column_flags(parser)
    add_reading_flags(parser)
    parser.add_argument("--reg-param", type=float, default=0.001, metavar="L", help="lambda (default: 0.001)")
    parser.add_argument(
        "--steps", type=float, nargs="+", action="extend", metavar="A", help="steps to try (default: from the data)"
    )
    parser.add_argument("--iterations", type=int, default=100, help="for GD, CG and L-BFGS (default: 100)")
    parser.add_argument("--engine", choices=ENGINES, default="auto", help="sample is the literal, slow one")
    parser.add_argument("--lecture", action="store_true", help="add the lecture's communication-saving methods")
    parser.add_argument("--seed", type=int, default=0, help="for mini-batches and the gradient check (default: 0)")
    parser.add_argument("--author", metavar="NAME", help="printed under the report's title")
    parser.add_argument("--out", default="results", help="output folder (default: results)")
    arguments = parser.parse_args()

    require_number(arguments.reg_param, "--reg-param", zero=True)
    require_whole(arguments.iterations, "--iterations", 1)
    require_whole(arguments.seed, "--seed", 0)
    for step in arguments.steps or []:
        require_number(step, "each of --steps")
    arguments.steps = sorted(set(arguments.steps or []))
    arguments.synthetic = arguments.train is None
    if arguments.synthetic:
        installed = PACKAGE / "sample_data"  # Where a wheel keeps data/.
        folder = installed if installed.is_dir() else PACKAGE.with_name("data")
        arguments.train, arguments.test = folder / "train.parquet", arguments.test or folder / "test.parquet"
    check_outputs([in_folder(arguments.out, name) for name in outputs], [arguments.train, arguments.test])
    return arguments


@contextmanager
def open_inputs(arguments: argparse.Namespace, batches: MiniBatches) -> Iterator[tuple[TrainingSet, Dataset | None]]:
    """Start Spark, and prepare the training data. The test set, if there is one, is read when it is scored."""
    options = Options(**{name: value for name, value in vars(arguments).items() if name in (*SHARED_FLAGS, "test")})

    @contextmanager
    def first_pass(opened: Dataset) -> Iterator[tuple[TrainingSet, Dataset | None]]:
        text = list(opened.layout.categorical)
        require(
            not text, f"Eq. 2 takes numbers, but these columns hold text: {listed(text)}. Use {option('drop', text)}"
        )
        dataset = cast(SparkDataset, with_known_width(opened))
        with (
            open_test_data(dataset, options, trust_pickles=True) as test,
            prepare(dataset, arguments.engine, batches) as train,
        ):
            dataset.progress.close()
            yield train, test

    with (
        spark_context(None, "the assignment needs", "sparkridge fit", is_whole_program=True) as context,
        spark_errors(),
    ):
        options.master = context.master
        with open_training_data(arguments.train, options, first_pass, trust_pickles=True) as inputs:
            yield inputs
