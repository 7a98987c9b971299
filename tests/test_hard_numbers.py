"""Inputs on which a plain implementation goes wrong, or takes too much memory."""

import threading

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from helpers import assert_model, assert_same, csv_text, libsvm_text, peak_bytes, ridge, run_python, write
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from sparkridge import fit
from sparkridge.engines.block_engine import BlockEngine
from sparkridge.engines.summary_engine import summary_bytes
from sparkridge.numerics import ranking
from sparkridge.numerics.subsets import Folds, Rows
from sparkridge.numerics.sums import View
from sparkridge.runtime.threads import blas_threads

BOTH_ENGINES = pytest.mark.parametrize("engine", ["summary", "block"])


@BOTH_ENGINES
@pytest.mark.parametrize("other", [0.1 + 0.2, np.nan])
def test_a_column_that_is_constant_up_to_rounding_gets_0(engine, other):
    random = np.random.default_rng(0)
    x, t, weights = random.normal(size=(50_000, 1)), random.normal(size=50_000), random.random(50_000)
    constant = np.resize([0.3, other], (50_000, 1))
    model = fit((np.hstack([x, constant]), t, weights), reg_param=0.01, missing="mean", engine=engine)
    w, b = ridge(x, t, 0.01, standardize=True, weights=weights)
    assert_model(model, np.append(w, 0), b, 1e-7)


@pytest.mark.parametrize("options", [{}, {"engine": "block"}, {"folds": 2}, {"split": (5, 4, 1)}])
@pytest.mark.parametrize("cell", [60, 999, 1e12])
def test_one_wild_cell_does_not_decide_lambda(options, cell):
    named = 0
    for row in range(6):
        x = np.random.default_rng(row).normal(size=(200, 3))
        frame = pd.DataFrame(x, columns=list("abc")).assign(label=x.sum(axis=1))
        frame.loc[row, "b"] = cell
        model = fit(frame, **options)
        np.testing.assert_allclose(model.coefficients[[0, 2]], 1, atol=0.3)
        named += "b: 1 row with a value far from all others" in model.summary()
    assert named == 6 or ("split" in options and named)


def test_wild_cells_in_several_columns_and_under_logistic_loss():
    random = np.random.default_rng(0)
    x = random.normal(size=(1000, 5))
    t = random.random(1000) < expit(2 * x.sum(axis=1))
    x[[0, 1, 2], [0, 1, 2]] = np.where(t[:3], -9999, 9999)
    model = fit((x, t), loss="logistic")
    assert model.report["selection"]["wild_cells"]["rows"] == 3 and model.coefficients[3:].min() > 0.6


@pytest.mark.parametrize("form", ["arrays", "libsvm"])
def test_a_dense_column_among_sparse_ones_is_standardized(tmp_path, form):
    random = np.random.default_rng(0)
    signal, rare = random.normal(size=(1000, 1)), random.random((1000, 1500)) < 0.003
    t, models = (random.random(1000) < expit(3 * signal[:, 0])).astype(float), []
    for sd in (1, 1e-3):
        x = np.hstack([rare[:, :7], sd * signal, rare[:, 7:]])
        data = (sparse.csr_array(x), t) if form == "arrays" else write(tmp_path / "t", libsvm_text(x, t))
        models.append(fit(data, loss="logistic").report)
    assert models[1]["validation"]["log_loss"] == pytest.approx(models[0]["validation"]["log_loss"], rel=1e-4)
    assert models[1]["validation"]["log_loss"] < 0.45 and models[1]["dense_columns"] == 1


@pytest.mark.parametrize("reg_param", [1e-3, 1e4, 1e7])
def test_auc_at_any_scale(reg_param):
    random = np.random.default_rng(0)
    x = random.normal(size=(100_000, 1))
    t = random.random(100_000) < expit(1.6 * x[:, 0] - 1)
    report = fit((x, t), loss="logistic", reg_param=reg_param, tolerance=1e-14 if reg_param > 1e5 else 1e-9).report
    assert report["training"]["auc"] == pytest.approx(roc_auc_score(t, x[:, 0]), abs=1e-5)


@given(seed=st.integers(0, 10**6), cut=st.integers(1, 499), power=st.integers(-9, 9))
def test_a_histogram_does_not_depend_on_how_rows_are_split(seed, cut, power):
    margin = 3 + np.random.default_rng(seed).standard_cauchy(500) * 10.0**power
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "BINS", 64)
        whole, first, second = (
            ranking.Histogram.of(part, np.ones(len(part))) for part in (margin, margin[:cut], margin[cut:])
        )
        merged = first + second
    assert merged.power == whole.power and 32 <= len(whole.bins.keys) <= 64
    np.testing.assert_array_equal(merged.bins.sums[:, 0], whole.bins.sums[:, 0])


@pytest.mark.parametrize("options", [{}, {"split": (3, 1, 1)}])
def test_a_rare_class_fits_on_every_seed(options):
    x, t = np.random.default_rng(0).normal(size=(100, 2)), np.isin(np.arange(100), [17, 62])
    for seed in range(20):
        assert fit((x, t), loss="logistic", reg_param=[1, 0.1], seed=seed, **options).report["converged"]


def test_passes_do_not_jump_at_257_correlated_features():
    random, passes = np.random.default_rng(0), []
    z = random.normal(size=(15_000, 600)) * np.logspace(0, -3, 600) @ np.linalg.qr(random.normal(size=(600, 600)))[0]
    t = random.random(15_000) < expit(z @ random.normal(size=600))
    for width in (256, 257, 600):
        report = fit((z[:, :width], t), loss="logistic", reg_param=1e-6).report
        passes.append(report["passes"])
        assert report["converged"]
    assert max(passes) < 100 and passes[1] < passes[0] + 10


def test_small_files_are_joined_into_few_blocks(tmp_path, problem, monkeypatch):
    x, t = problem[0], problem[1] > 1
    for i in range(100):
        write(tmp_path / f"{i:03}", csv_text(x[3 * i : 3 * i + 3], t[3 * i : 3 * i + 3] * 1))
    counts, scores = [], BlockEngine.scores

    def counting(self, *arguments, **keywords):
        counts.append(self.source.blocks.aggregate(lambda blocks: len(list(blocks))))
        return scores(self, *arguments, **keywords)

    monkeypatch.setattr(BlockEngine, "scores", counting)
    assert_same(fit(tmp_path, loss="logistic"), fit((x, t), loss="logistic"), 1e-7)
    assert max(counts) < 100


def test_means_are_kept_for_the_columns_in_use(tmp_path):
    random = np.random.default_rng(0)
    small = random.normal(size=(200, 4)) * (random.random((200, 4)) < 0.4)
    small[::9, 1], t, columns = np.nan, random.normal(size=200), np.array([5, 900, 70_000, 2**24 - 1])
    rows = sparse.csr_array(small)
    x = sparse.csr_array((rows.data, columns[rows.indices], rows.indptr), shape=(200, 2**24))
    with peak_bytes() as peak:
        model = fit((x, t), missing="mean")
    np.testing.assert_allclose(model.coefficients[columns], fit((small, t), missing="mean").coefficients)
    model.save(tmp_path / "m")
    assert peak[0] < 2 * model.coefficients.nbytes and (tmp_path / "m").stat().st_size < 20_000


@pytest.mark.parametrize("groups", [1, 5])
def test_the_summary_keeps_to_its_stated_memory(groups):
    x = np.random.default_rng(0).normal(size=(6000 * groups, 1000)).astype(np.float32)
    stated = summary_bytes([View(Rows(Folds(0, groups), tuple(range(groups))))], 1000)
    with pytest.MonkeyPatch.context() as patch, peak_bytes() as peak:
        patch.setattr("sparkridge.runtime.threads.WORKING_BYTES", stated)
        fit((x, x[:, 0]), reg_param=1 if groups == 1 else [1, 2, 3, 4])
    assert stated / 3 < peak[0] < stated


def test_feature_names_are_made_once_and_in_linear_time():
    model = fit((np.random.default_rng(0).normal(size=(5, 400)), np.arange(5)), reg_param=1, quadratic=True)
    assert model.feature_names is model.feature_names and model.feature_names[-2] == "features[398] * features[399]"


def test_the_users_limit_on_blas_is_never_raised():
    program = """
import numpy, threadpoolctl
from sparkridge.runtime.threads import blas_threads
with blas_threads(2):
    print({library["num_threads"] for library in threadpoolctl.threadpool_info()})
"""
    assert run_python("-c", program, environment={"OMP_NUM_THREADS": "1"}).stdout == "{1}\n"


def test_overlapping_fits_restore_blas():
    def threads():
        return [library["num_threads"] for library in threadpoolctl.threadpool_info() if library["user_api"] == "blas"]

    def first():
        with blas_threads(1):
            entered.set()
            overlapped.wait()

    before, entered, overlapped = threads(), threading.Event(), threading.Event()
    (other := threading.Thread(target=first)).start()
    entered.wait()
    with blas_threads(1):
        overlapped.set()
        other.join()
        assert set(threads()) == {1}
    assert threads() == before


@pytest.mark.parametrize(("rows", "density"), [(15, 1), (200, 0.3)])
def test_a_wild_cell_in_few_rows_or_among_zeros(rows, density):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3)) * (random.random((rows, 3)) < density)
    t = x.sum(axis=1)
    assert "wild_cells" not in fit((x, t)).report["selection"]
    x[4, 1] = 999
    model = fit((x, t))
    assert model.report["selection"]["wild_cells"] == {"rows": 1, "columns": ["features[1]"], "first_row": 5}
    assert model.coefficients[[0, 2]].min() > 0.3


@BOTH_ENGINES
def test_a_wild_label_is_named_with_its_row(engine):
    x = np.random.default_rng(0).normal(size=(6000, 3))
    t = x.sum(axis=1)
    t[4] = 999
    assert "label: 1 row with a value far from all others (data row 5)" in fit((x, t), engine=engine).summary()


def test_a_wild_label_does_not_strand_newtons_method():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 8))
    t = random.gamma(1, np.exp(x[:, 0]))
    t[777] = 1e7
    model = fit((x, t), loss="gamma")
    assert_same(model, fit((x, t), loss="gamma", reg_param=model.reg_param, solver="lbfgs"), 1e-6)
