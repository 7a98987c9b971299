"""Answer the assignment's Questions 2 to 8. Run it as: spark-submit train_linear_regression.py"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from pyspark import RDD

import sparkridge
from linear_regression import LinearRegressionModel
from sparkridge.assignment.checks import check_agreement, check_gradient
from sparkridge.assignment.lecture import compare_lecture_methods
from sparkridge.assignment.runs import ENGINES
from sparkridge.assignment.study import Algorithm, Study, open_study
from sparkridge.errors import exit_on_error
from sparkridge.flags import add_reading_flags
from sparkridge.numerics.block import Vector
from sparkridge.optimize.algorithms import batch_lbfgs, conjugate_gradient, gradient_descent, lbfgs
from sparkridge.optimize.driver import Evaluation
from sparkridge.outputs import check_outputs
from sparkridge.report.assignment import OUTPUTS, describe_data, results_table, write_outputs
from sparkridge.training.options import require_number, require_whole

say = partial(print, flush=True)


def answer_questions(study: Study, model: LinearRegressionModel, arguments: argparse.Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {"data": study.describe(), "engine": study.engine.name}
    results["settings"] = {name: getattr(arguments, name) for name in ("reg_param", "iterations", "seed")}
    say(describe_data(results))

    say("Question 2: checking the gradient against finite differences")

    def cost_grad_at(points: RDD, ws: list[Vector]) -> list[Evaluation]:
        """Eq. 2 at w by cost_grad_rdd, and at every w + epsilon * e_i in one more pass."""
        costs, gradients, count = model.sample_sums(points, ws[1:])
        costs = costs / count + [model.reg_param / 2 * (w @ w) for w in ws[1:]]
        return [model.at(ws[0]).cost_grad_rdd(points), *zip(costs, gradients, strict=True)]

    results["gradient_check"] = check_gradient(study, cost_grad_at)

    say("Question 3: solving for the optimum")
    results["closed_form"] = study.closed_form()
    optimum = results["closed_form"]["objective"]

    say("Questions 4 to 7: finding each method's best step")
    algorithms: dict[str, Algorithm] = {
        "gd": lambda w, step: gradient_descent(w, step, arguments.iterations),
        "cg": lambda w, step: conjugate_gradient(w, step, arguments.iterations),
        "lbfgs": lambda w, step: lbfgs(w, step, arguments.iterations, memory=10),
        "batch_lbfgs": lambda w, step: batch_lbfgs(w, step, study.batches.count, inner_iterations=10, memory=10),
    }
    results["methods"] = study.compare(algorithms, arguments.steps, optimum)
    results["curvature"] = study.curvature
    study.add_test_rmse(results)
    results["agreement"] = check_agreement(study, lambda points, w: model.at(w).cost_grad_rdd(points)[0])

    if arguments.lecture:
        say("The lecture's methods: counting rounds of communication")
        results["lecture"] = compare_lecture_methods(study, arguments.iterations, optimum)
    return results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="spark-submit train_linear_regression.py", description=__doc__)
    parser.add_argument("--train", metavar="PATH", help="training data (default: the synthetic sample in data/)")
    parser.add_argument("--test", metavar="PATH", help="test data")
    add_reading_flags(parser)
    parser.add_argument("--reg-param", type=float, default=0.001, metavar="L", help="lambda (default: 0.001)")
    parser.add_argument("--steps", type=float, nargs="+", metavar="A", help="steps to try (default: from the data)")
    parser.add_argument("--iterations", type=int, default=100, help="for GD, CG and L-BFGS (default: 100)")
    parser.add_argument("--engine", choices=ENGINES, default="auto", help="sample is the literal, slow one")
    parser.add_argument("--lecture", action="store_true", help="add the lecture's communication-saving methods")
    parser.add_argument("--seed", type=int, default=0, help="for mini-batches and the gradient check (default: 0)")
    parser.add_argument("--out", type=Path, default=Path("results"), help="output folder (default: results)")
    arguments = parser.parse_args()

    require_whole(arguments.iterations, "--iterations", 1)
    for step in arguments.steps or []:
        require_number(step, "each of --steps")
    arguments.synthetic = arguments.train is None
    if arguments.synthetic:
        installed = Path(sparkridge.__file__).with_name("sample_data")  # Where a wheel keeps data/.
        folder = installed if installed.is_dir() else Path(__file__).with_name("data")
        arguments.train, arguments.test = folder / "train.parquet", arguments.test or folder / "test.parquet"
    check_outputs([arguments.out / name for name in OUTPUTS], [arguments.train, arguments.test])
    return arguments


def main() -> None:
    arguments = parse_arguments()
    model = LinearRegressionModel(arguments.reg_param)
    say("Reading the data")
    with open_study(arguments, model.sample_sums) as study:
        model.num_ftr = study.width
        results = answer_questions(study, model, arguments)
    results["data"]["synthetic"] = arguments.synthetic

    say("Question 8: drawing the figure and the report")
    written = write_outputs(results, arguments.out)
    say(f"\n{results_table(results)}\n\nWrote {', '.join(map(str, written))}")


if __name__ == "__main__":
    with exit_on_error():
        main()
