import numpy as np
import pytest
from helpers import cost_grad, ridge
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from sparkridge.optimize import algorithms, solvers
from sparkridge.optimize.derivatives import largest_eigenvalue, relative_errors
from sparkridge.optimize.driver import Run, lock_step
from sparkridge.optimize.steps import best_step, search_steps


def drive(runs, x, t, reg_param=0.01):
    rounds = []

    def evaluate(_, probes):
        rounds.append(len(probes))
        return [cost_grad(x, t, probe.w, reg_param) for probe in probes]

    lock_step(runs, evaluate)
    return rounds


OPTIMIZERS = {
    "gd": lambda w: algorithms.gradient_descent(w, 0.08, 3000),
    "cg": lambda w: algorithms.conjugate_gradient(w, 0.05, 1000),
    "lbfgs": lambda w: algorithms.lbfgs(w, 1.0, 100),
    "linear_cg": lambda w: solvers.linear_cg(w, 50, 1e-11, 1.0),
    "line_search": lambda w: solvers.line_search_lbfgs(w, 100),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("start", ["zeros", "solution", "zero labels"])
def test_each_optimizer_ends_at_the_solution(problem, name, start):
    x, t = problem[0], problem[1] * (start != "zero labels")
    solution, _ = ridge(x, t, 0.01, intercept=False)
    run = Run(OPTIMIZERS[name](solution * (start == "solution")), is_optimal=lambda g: np.linalg.norm(g) <= 1e-11)
    drive([run], x, t)
    assert run.stop == "converged"
    np.testing.assert_allclose(run.w, solution, atol=1e-9)


@given(seed=st.integers(0, 10**6), count=st.integers(1, 6))
def test_two_loop_recursion_is_dense_bfgs(seed, count):
    random = np.random.default_rng(seed)
    root = random.standard_normal((6, 6))
    pairs = [(s, (root @ root.T + np.eye(6)) @ s) for s in random.standard_normal((count, 6))]
    inverse = np.eye(6) * (pairs[-1][0] @ pairs[-1][1]) / (pairs[-1][1] @ pairs[-1][1])
    for s, y in pairs:
        left = np.eye(6) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    gradient = random.standard_normal(6)
    np.testing.assert_allclose(algorithms.two_loop_recursion(gradient, pairs), -inverse @ gradient, atol=1e-10)


def test_pairs_without_positive_curvature_are_skipped():
    pairs = []
    for y in (-1.0, 0.0, 2.0):
        algorithms.remember(pairs, np.ones(1), np.array([y]))
    assert [y[0] for _, y in pairs] == [2.0]


def test_runs_share_passes_and_a_diverged_one_is_never_chosen(problem):
    trials = {step: Run(algorithms.gradient_descent(np.zeros(5), step, 30)) for step in (0.001, 0.05, 1.0, 1e200)}
    rounds = drive(list(trials.values()), *problem)
    assert len(rounds) == 31
    assert [run.stop for run in trials.values()] == ["finished", "finished", "diverged", "diverged"]
    assert best_step(trials) == 0.05


def test_ties_go_to_the_run_that_got_there_first(problem):
    trials = {step: Run(algorithms.lbfgs(np.zeros(5), step, 100)) for step in (0.5, 0.7, 1.0)}
    drive(list(trials.values()), *problem)
    assert trials[0.5].cost == pytest.approx(trials[1.0].cost, rel=1e-13)
    assert best_step(trials) == 1.0


@pytest.mark.parametrize("first", [1e-7, 1e4])
def test_the_grid_grows_until_the_best_step_is_inside(problem, first):
    def start(_, step):
        return Run(algorithms.gradient_descent(np.zeros(5), step, 20))

    trials = search_steps({"gd": [first, 10 * first]}, start, lambda runs: drive(runs, *problem), extend=True)["gd"]
    assert min(trials) < best_step(trials) < max(trials)


@pytest.mark.parametrize(("factor", "wrong"), [(1.0, False), (1.001, True)])
def test_finite_differences_tell_a_wrong_gradient(problem, factor, wrong):
    (cost, gradient), epsilon = cost_grad(*problem, np.ones(5), 0.1), np.full(5, 1e-7)
    numeric = approx_fprime(np.ones(5), lambda w: cost_grad(*problem, w, 0.1)[0], epsilon)
    assert (relative_errors(gradient * factor, numeric, cost, epsilon).max() > 1e-4) == wrong


def test_largest_eigenvalue(problem):
    matrix = problem[0].T @ problem[0]
    assert largest_eigenvalue(matrix.__matmul__, 5) == pytest.approx(np.linalg.eigvalsh(matrix)[-1], rel=0.01)
