"""Answer the assignment's Questions 2 to 8. Run it as: spark-submit train_linear_regression.py"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import sparkridge
from linear_regression import LinearRegressionModel
from sparkridge.assignment.checks import check_agreement, judge_gradient, plan_gradient_check
from sparkridge.assignment.lecture import compare_lecture_methods
from sparkridge.assignment.runs import ENGINES
from sparkridge.assignment.study import Method, Study, open_study
from sparkridge.errors import exit_on_error
from sparkridge.flags import add_reading_flags
from sparkridge.optimize.algorithms import batch_lbfgs, conjugate_gradient, gradient_descent, lbfgs
from sparkridge.outputs import check_outputs
from sparkridge.report.assignment import OUTPUTS, describe_data, results_table, write_outputs
from sparkridge.training.options import require_number, require_whole

say = partial(print, flush=True)


def check_gradient(study: Study, model: LinearRegressionModel) -> dict[str, Any]:
    """Question 2: compare cost_grad_rdd's gradient with Eq. 3, (E(w + epsilon * e_i) - E(w)) / epsilon."""
    probing = plan_gradient_check(study)
    cost, gradient = model.at(probing.w).cost_grad_rdd(probing.points)

    shifted = [probing.w.copy() for _ in probing.coordinates]
    for w, i, epsilon in zip(shifted, probing.coordinates, probing.epsilon, strict=True):
        w[i] += epsilon
    summed_costs, _, count = model.sample_sums(probing.points, shifted)  # All of them in one pass.
    shifted_costs = summed_costs / count + [model.at(w).penalty() for w in shifted]

    return judge_gradient(probing, cost, gradient[probing.coordinates], (shifted_costs - cost) / probing.epsilon)


def answer_questions(study: Study, arguments: argparse.Namespace) -> dict[str, Any]:
    model = LinearRegressionModel(arguments.reg_param, study.width)
    results: dict[str, Any] = {"data": study.describe(), "engine": study.engine.name}
    results["settings"] = {name: getattr(arguments, name) for name in ("reg_param", "iterations", "seed")}
    say(describe_data(results))

    say("Question 2: checking the gradient against finite differences")
    results["gradient_check"] = check_gradient(study, model)

    say("Question 3: solving for the optimum")
    # w* = (lambda N I + X'X)^-1 X't, solved from the triangular factor of [X t] that one pass gives.
    results["closed_form"] = study.closed_form()
    optimum = results["closed_form"]["objective"]

    say("Questions 4 to 7: finding each method's best step")
    iterations, batches = arguments.iterations, study.batches.count
    methods = {
        "gd": Method(partial(gradient_descent, iterations=iterations)),
        "cg": Method(partial(conjugate_gradient, iterations=iterations)),
        "lbfgs": Method(partial(lbfgs, iterations=iterations, memory=10), quasi_newton=True),
        "batch_lbfgs": Method(
            partial(batch_lbfgs, iterations=batches, inner_iterations=10, memory=10), quasi_newton=True, batched=True
        ),
    }
    results["methods"] = study.compare(methods, arguments.steps, optimum)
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
    say("Reading the data")
    with open_study(arguments, LinearRegressionModel(arguments.reg_param).sample_sums) as study:
        results = answer_questions(study, arguments)
    results["data"]["synthetic"] = arguments.synthetic

    say("Question 8: drawing the figure and the report")
    written = write_outputs(results, arguments.out)
    say(f"\n{results_table(results)}\n\nWrote {', '.join(map(str, written))}")


if __name__ == "__main__":
    with exit_on_error():
        main()
