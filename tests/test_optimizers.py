import numpy as np
import pytest
from helpers import cost_grad, dense_bfgs, ridge
from hypothesis import given
from hypothesis import strategies as st

from sparkridge.optimize import methods
from sparkridge.optimize.curvature import largest_eigenvalue
from sparkridge.optimize.driver import History, Run, lock_step
from sparkridge.optimize.methods import backtrack
from sparkridge.optimize.two_loop import remember, two_loop_recursion


def drive(runs, x, t, reg_param=0.01):
    rounds = []

    def evaluate(_, points):
        rounds.append(len(points))
        return [cost_grad(x, t, w, reg_param) for w in points]

    lock_step(runs, evaluate)
    return rounds


OPTIMIZERS = {
    "gd": lambda w: methods.scheduled_descent(w, [0.08] * 3000),
    "linear_cg": lambda w: methods.linear_cg(w, 50, 1e-11, 1.0),
    "line_search": lambda w: methods.line_search_lbfgs(w, 100),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("start", ["zeros", "solution", "zero labels"])
def test_each_optimizer_ends_at_the_solution(problem, name, start):
    x, t = problem[0], problem[1] * (start != "zero labels")
    solution, _ = ridge(x, t, 0.01, intercept=False)
    run = Run(OPTIMIZERS[name](solution * (start == "solution")), None, History(lambda g: np.linalg.norm(g) <= 1e-11))
    drive([run], x, t)
    assert run.history.stop == "converged"
    np.testing.assert_allclose(run.history.w, solution, atol=1e-9)


@given(seed=st.integers(0, 10**6), count=st.integers(1, 6))
def test_two_loop_recursion_is_dense_bfgs(seed, count):
    random = np.random.default_rng(seed)
    root = random.standard_normal((6, 6))
    pairs = [(s, (root @ root.T + np.eye(6)) @ s) for s in random.standard_normal((count, 6))]
    gradient = random.standard_normal(6)
    np.testing.assert_allclose(two_loop_recursion(gradient, pairs), -dense_bfgs(pairs, 6) @ gradient, atol=1e-10)


def test_pairs_without_positive_curvature_are_skipped():
    pairs = []
    for y in (-1.0, 0.0, 2.0):
        remember(pairs, np.ones(1), np.array([y]))
    assert [y[0] for _, y in pairs] == [2.0]


def test_runs_share_passes_and_each_tells_how_it_ended(problem):
    runs = [Run(methods.scheduled_descent(np.zeros(5), [step] * 30)) for step in (0.001, 0.05, 1.0, 1e200)]
    assert len(drive(runs, *problem)) == 31
    assert [run.history.stop for run in runs] == ["finished", "finished", "diverged", "diverged"]


def test_largest_eigenvalue(problem):
    matrix = problem[0].T @ problem[0]
    assert largest_eigenvalue(matrix.__matmul__, 5) == pytest.approx(np.linalg.eigvalsh(matrix)[-1], rel=0.01)


def test_a_step_of_any_length_is_cut_down():
    """As Newton's is where the curvature vanishes. The cost is |w - 1|, smoothed."""
    search, answer = backtrack(np.zeros(1), 2**0.5, -np.ones(1) / 2**0.5, np.array([1e250])), None
    with pytest.raises(StopIteration) as end:
        while True:
            error = search.send(answer).w - 1
            answer = np.hypot(1, error[0]), error / np.hypot(1, error)
    assert end.value.value.cost < 2**0.5
