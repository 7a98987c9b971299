"""Answer the assignment's Questions 2 to 8. Run it as: spark-submit train_linear_regression.py"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from linear_regression import LinearRegressionModel
from plot_convergence import communication_figure, convergence_figure
from sparkridge.assignment.checks import check_agreement, judge_gradient, plan_gradient_check
from sparkridge.assignment.inputs import open_inputs, parse_arguments
from sparkridge.assignment.lecture import compare_lecture_methods
from sparkridge.assignment.results import add_test_rmse, describe_run, method_results
from sparkridge.assignment.steps import Search, Trial, beyond_edge, gradient_steps, quasi_newton_steps
from sparkridge.assignment.training_set import MiniBatches, TrainingSet
from sparkridge.assignment.write_up import OUTPUTS, describe_data, results_table, write_outputs
from sparkridge.errors import Diverged, exit_on_error
from sparkridge.numerics.closed_form import least_squares

MEMORY = 10  # m, in Questions 6 and 7
BATCHES, FRACTION, INNER_ITERATIONS = 20, 0.1, 10  # Question 7

say = partial(print, flush=True)


def main() -> None:
    arguments = parse_arguments(OUTPUTS)
    reg_param, iterations, seed = arguments.reg_param, arguments.iterations, arguments.seed

    say("Reading the data")
    # `train` is prepared once, for the engine that --engine names, and every run below reuses that.
    with open_inputs(arguments, MiniBatches(BATCHES, FRACTION, seed)) as (train, test):
        settings = {"memory": MEMORY, "batches": BATCHES, "fraction": FRACTION, "inner_iterations": INNER_ITERATIONS}
        results = describe_run(train, test, arguments, **settings)
        model = LinearRegressionModel(reg_param, train.all_features)
        say(describe_data(results))

        say("Question 2: checking the gradient against finite differences")
        results["gradient_check"] = check_gradient(model, train, seed)

        say("Question 3: solving for the optimum")
        results["closed_form"] = closed_form(train, reg_param)
        optimum = results["closed_form"]["objective"]

        say("Question 4: gradient descent")
        gd = find_best_step(lambda m, step: m.train_gd(train, step, iterations), gradient_steps, train, arguments)

        say("Question 5: conjugate gradient")
        cg = find_best_step(lambda m, step: m.train_cg(train, step, iterations), gradient_steps, train, arguments)

        say("Question 6: L-BFGS")
        lbfgs = find_best_step(
            lambda m, step: m.train_lbfgs(train, step, iterations, MEMORY), quasi_newton_steps, train, arguments
        )

        say("Question 7: mini-batch L-BFGS")
        batch_lbfgs = find_best_step(
            lambda m, step: m.train_batch_lbfgs(train, step, BATCHES, FRACTION, INNER_ITERATIONS, MEMORY, seed),
            quasi_newton_steps,
            train,
            arguments,
        )

        searches = {"gd": gd, "cg": cg, "lbfgs": lbfgs, "batch_lbfgs": batch_lbfgs}
        results["methods"] = method_results(searches, optimum, results["settings"])
        results["agreement"] = check_agreement(model, train, searches, seed)
        add_test_rmse(results, searches, train, test)
        if arguments.lecture:
            say("The lecture's methods: counting rounds of communication")
            results["lecture"] = compare_lecture_methods(train, reg_param, iterations)

    say("Question 8: drawing the figure and the report")
    figures = {"convergence.png": convergence_figure(results)}
    if arguments.lecture:
        figures["communication.png"] = communication_figure(results)
    written = write_outputs(results, figures, arguments.out)
    say(f"\n{results_table(results)}\n\nWrote {', '.join(written)}")


def check_gradient(model: LinearRegressionModel, train: TrainingSet, seed: int) -> dict[str, Any]:
    """Question 2: compare cost_grad_rdd's gradient with Eq. 3, (E(w + epsilon * e_i) - E(w)) / epsilon."""
    plan = plan_gradient_check(train, model.reg_param, seed)  # Some rows, a random w, and each coordinate's epsilon.
    cost, gradient = model.at(plan.w).cost_grad_rdd(plan.points)

    shifted = [model.at(plan.w.copy()) for _ in plan.coordinates]
    for other, i, epsilon in zip(shifted, plan.coordinates, plan.epsilon, strict=True):
        other.w[i] += epsilon
    # One map gives each sample's cost at all the shifted positions, instead of a Spark job for each.
    costs = plan.points.map(lambda point: np.array([other.cost_grad_sample(point)[0] for other in shifted]))
    shifted_costs = costs.reduce(np.add) / plan.rows + [other.penalty() for other in shifted]

    finite_differences = (shifted_costs - cost) / plan.epsilon
    return judge_gradient(plan, cost, gradient[plan.coordinates], finite_differences)


def closed_form(train: TrainingSet, reg_param: float) -> dict[str, Any]:
    """Question 3: w* = (lambda N I + X'X)^-1 X't, and the objective there."""
    factor = train.factor()  # R of [X t] = QR, from one distributed pass. It has M + 1 rows, however large N is.
    if factor is None:  # Too wide to factor, so conjugate gradients solve the same system.
        method, w, rank = "converged CG", train.solve_by_cg(reg_param), None
    else:
        n, m = train.rows, train.width
        x, t = factor[:, :m], factor[:, m]  # x'x = X'X, and x't = X't
        a = np.vstack([x, np.sqrt(reg_param * n) * np.eye(m)])  # a'a = lambda N I + X'X
        b = np.append(t, np.zeros(m))  # a'b = X't
        # (a'a)^-1 a'b, without multiplying a'a out, which would lose twice the digits on ill-conditioned data.
        method, (w, rank) = "closed form", least_squares(a, b)
    objective, _ = train.fast_points().cost_grad(w, reg_param)
    return {"method": method, "w": train.spread_out(w).tolist(), "objective": objective, "rank": rank}


def find_best_step(
    train_method: Callable[[LinearRegressionModel, float], list[float]],
    default_steps: Callable[[float], list[float]],
    train: TrainingSet,
    arguments: Namespace,
) -> Search:
    """Questions 4 to 7: train from w = 0 at each step, and keep the one whose objective ends smallest."""

    def try_step(step: float) -> Trial:
        model = LinearRegressionModel(arguments.reg_param, train.width)
        try:
            costs = train_method(model, step)
        except Diverged:
            return Trial(step, costs=[], w=model.w)
        return Trial(step, costs, model.w)

    trials: list[Trial] = []
    steps = arguments.steps or default_steps(train.curvature(arguments.reg_param))
    while steps:
        trials += train.map(try_step, steps)
        finished = [trial for trial in trials if trial.costs]
        # Of steps that end alike in all the digits shown, the one that got there first is the best.
        best = min(finished, key=lambda trial: (trial.final_cost, trial.smallest_at), default=None)
        steps = [] if arguments.steps else beyond_edge(trials, best)
    return Search(trials, best)


if __name__ == "__main__":
    with exit_on_error():
        main()
