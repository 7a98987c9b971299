import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_model, run_python
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator, RegressionEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.ml.regression import LinearRegression
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from sklearn.linear_model import Ridge

from sparkridge import SparkRidgeError, fit
from sparkridge.engines.summary_engine import SummaryEngine
from sparkridge.ml import RidgeClassifier, RidgeRegression

TIGHT = {"tol": 1e-12, "maxIter": 300}


@pytest.fixture
def frame(spark, problem):
    x, t = problem
    table = pd.DataFrame(x, columns=list("abcde")).assign(label=t, clicked=(t + 9 * np.sin(np.arange(300)) > 3) * 1.0)
    raw = spark.createDataFrame(table.assign(w=np.arange(300) % 3 + 0.5)).coalesce(1)
    assembled = VectorAssembler(inputCols=list("abcde"), outputCol="features").transform(raw).cache()
    yield assembled
    assembled.unpersist()


def assert_like(model, peer, tolerance):
    np.testing.assert_allclose(
        [*model.coefficients, model.intercept], [*peer.coefficients, peer.intercept], atol=tolerance
    )


@pytest.mark.parametrize(
    "params", [{}, {"standardization": False, "weightCol": "w"}, {"fitIntercept": False, "weightCol": "w"}]
)
def test_swapping_the_regression_class_keeps_the_model(frame, params):
    peer = LinearRegression(solver="normal", regParam=0.3, **params).fit(frame)
    assert_like(RidgeRegression(solver="normal", regParam=0.3, maxIter=0, **params).fit(frame), peer, 1e-10)


@pytest.mark.parametrize(
    "params", [{"weightCol": "w"}, {"standardization": False, "fitIntercept": False, "threshold": 0.7}]
)
@pytest.mark.slow
def test_swapping_the_classifier_keeps_the_model_and_its_columns(frame, params):
    params = {"labelCol": "clicked", "regParam": 0.05, **TIGHT, **params}
    model, peer = RidgeClassifier(**params).fit(frame), LogisticRegression(**params).fit(frame)
    assert_like(model, peer, 1e-6)
    ours, theirs = (fitted.transform(frame).toPandas() for fitted in (model, peer))
    assert list(ours) == list(theirs) and ours["prediction"].equals(theirs["prediction"])
    np.testing.assert_allclose(ours["probability"].tolist(), theirs["probability"].tolist(), atol=1e-5)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.slow
def test_the_documented_lambda_conversions(frame, problem, standardize):
    (x, t), count, clicked = problem, 300, frame.toPandas()["clicked"]
    correction = (count - 1) / count if standardize else 1
    ours = fit(problem, reg_param=0.1, standardize=standardize)
    for solver, reg_param in (("normal", 0.1 * t.std()), ("l-bfgs", 0.1 * t.std(ddof=1) * correction)):
        peer = LinearRegression(solver=solver, regParam=reg_param, standardization=standardize, **TIGHT).fit(frame)
        assert_like(ours, peer, 1e-6)
    if not standardize:
        net = LogisticRegression(labelCol="clicked", regParam=0.1, elasticNetParam=0.4, standardization=False, **TIGHT)
        assert_like(
            fit((x, clicked), None, 0.1, standardize=False, loss="logistic", l1_ratio=0.4), net.fit(frame), 1e-5
        )
    peer = LogisticRegression(labelCol="clicked", regParam=0.1 * correction, standardization=standardize, **TIGHT)
    assert_like(fit((x, clicked), reg_param=0.1, standardize=standardize, loss="logistic"), peer.fit(frame), 1e-6)
    scale = x.std(axis=0) if standardize else 1
    net = LinearRegression(regParam=0.1 * (mixed := 0.4 + 0.6 * t.std()), elasticNetParam=0.4 / mixed, **TIGHT)
    ours_net = fit(problem, reg_param=0.1, l1_ratio=0.4, standardize=standardize)
    assert_like(ours_net, net.setStandardization(standardize).fit(frame), 1e-5)
    scikit = Ridge(alpha=0.1 * count).fit(x / scale, t)
    assert_model(ours, scikit.coef_ / scale, scikit.intercept_)


def test_the_solver_l_bfgs_has_its_own_scale(frame):
    params = {"solver": "l-bfgs", "regParam": 0.5, "elasticNetParam": 0.3, "weightCol": "w", **TIGHT}
    assert_like(RidgeRegression(**params).fit(frame), LinearRegression(**params).fit(frame), 1e-6)


@pytest.mark.slow
def test_cross_validator_reads_each_fold_once(frame, monkeypatch):
    reads, read = [], SummaryEngine.read
    monkeypatch.setattr(SummaryEngine, "read", lambda *arguments: reads.append(None) or read(*arguments))
    metrics = []
    for stage in (RidgeRegression(), LinearRegression(solver="normal")):
        grid = ParamGridBuilder().addGrid(stage.regParam, [5.0, 0.5, 0.01]).build()
        tuning = CrossValidator(estimator=stage, estimatorParamMaps=grid, evaluator=RegressionEvaluator(), seed=1)
        metrics.append(tuning.setNumFolds(2).setParallelism(2).fit(frame).avgMetrics)
    np.testing.assert_allclose(*metrics)
    assert len(reads) == 3  # Two folds, and the refit.


def test_fit_multiple_with_maps_that_differ_in_more(frame):
    stage = RidgeRegression()
    maps = [{stage.regParam: 1.0}, {stage.fitIntercept: False}, {stage.regParam: 0.1, stage.predictionCol: "p"}]
    for model, params in zip(stage.fit(frame, maps), maps, strict=True):
        assert_like(model, LinearRegression(**{param.name: value for param, value in params.items()}).fit(frame), 1e-9)
    assert "p" in model.transform(frame).columns


@pytest.mark.slow
def test_pipelines_save_and_load_in_a_new_process(frame, tmp_path):
    stages = [RidgeRegression().setRegParam(0.1).setPredictionCol("estimate"), RidgeClassifier(labelCol="clicked")]
    Pipeline(stages=stages).save(str(tmp_path / "unfitted"))
    fitted = Pipeline.load(str(tmp_path / "unfitted")).fit(frame)
    assert BinaryClassificationEvaluator(labelCol="clicked").evaluate(fitted.transform(frame)) > 0.7
    fitted.save(str(tmp_path / "fitted"))
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/switching.md").read_text(), re.DOTALL)[1]
    exec(example.replace('"data/', f'"{ROOT}/data/').replace('"pipeline"', f'"{tmp_path}/pipeline"'), {})
    frame.write.parquet(str(tmp_path / "rows"))
    code = """if True:
        import json, sys, pyspark.ml, pyspark.sql
        sys.modules["sparkridge"] = None
        rows = pyspark.sql.SparkSession.builder.master("local").getOrCreate().read.parquet("rows")
        assert pyspark.ml.PipelineModel.load("pipeline").stages[0].numFeatures == 100
        rows = pyspark.ml.PipelineModel.load("fitted").transform(rows).collect()
        print(json.dumps([[row.estimate, row.probability[1]] for row in rows]))
    """
    done = run_python("-c", code, cwd=tmp_path, check=True)
    assert json.loads(done.stdout) == [[row.estimate, row.probability[1]] for row in fitted.transform(frame).collect()]


@pytest.mark.parametrize(
    ("ours", "theirs"), [(RidgeRegression, LinearRegression), (RidgeClassifier, LogisticRegression)]
)
def test_every_param_is_there_with_its_default(spark, ours, theirs):
    found, expected = (
        {param.name: value for param, value in kind().extractParamMap().items()} for kind in (ours, theirs)
    )
    assert found == expected and [p.name for p in ours().params] == [p.name for p in theirs().params]
    for params in [{"thresholds": [0.8, 0.3]}, {"threshold": 0.3}] * (ours is RidgeClassifier):
        assert ours(**params).getThreshold() == pytest.approx(theirs(**params).getThreshold())
        assert ours(**params).getThresholds() == theirs(**params).getThresholds()
    assert ours(**expected).setAggregationDepth(3).getAggregationDepth() == 3


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (lambda: RidgeRegression(depth=2), "no Param depth"),
        (lambda: RidgeRegression(elasticNetParam=2.0), "elasticNetParam must be from 0 to 1"),
        (lambda: RidgeRegression(loss="huber"), "can't honour loss='huber'"),
        (lambda: RidgeClassifier(family="multinomial"), "can't honour family='multinomial'"),
        (lambda: RidgeClassifier(lowerBoundsOnIntercepts=Vectors.dense([0.0])), "can't honour lowerBoundsOnIntercepts"),
        (lambda: RidgeClassifier(thresholds=[1, 2, 3]), "thresholds must"),
        (lambda: RidgeClassifier(labelCol="one or two", regParam=1), "must hold the labels 0 and 1"),
    ],
)
def test_what_we_lack_is_refused(frame, stage, message):
    with pytest.raises(SparkRidgeError, match=message):
        stage().fit(frame.withColumn("one or two", frame["clicked"] + 1))


@pytest.mark.slow
def test_the_summary_has_the_usual_metrics(frame, tmp_path):
    ours, theirs = (kind(weightCol="w").fit(frame) for kind in (RidgeRegression, LinearRegression))
    assert ours.hasSummary and isinstance(ours, type(theirs)) and ours.copy().summary.residuals.count() == 300
    for name in (
        "rootMeanSquaredError",
        "r2",
        "numInstances",
        "totalIterations",
        "coefficientStandardErrors",
        "tValues",
    ):
        assert getattr(ours.summary, name) == pytest.approx(getattr(theirs.summary, name), rel=1e-3), name
    ours.save(str(tmp_path / "m"))
    assert type(ours).load(str(tmp_path / "m")).intercept == ours.intercept
    params = {"labelCol": "clicked", "regParam": 0.1, "thresholds": [0.3, 0.7], "family": "Binomial"}
    ours, theirs = (kind(**params).fit(frame).summary for kind in (RidgeClassifier, LogisticRegression))
    for name in ("areaUnderROC", "accuracy", "recallByLabel"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-4), name
    with pytest.raises(SparkRidgeError, match="need regParam=0"):
        _ = ours.pValues


@pytest.mark.parametrize("params", [{"elasticNetParam": 0.6}, {"elasticNetParam": 1, "standardization": False}])
@pytest.mark.slow
def test_the_stages_take_an_elastic_net(frame, params):
    params = {"weightCol": "w", **TIGHT, **params}
    for ours, theirs, own in (
        (RidgeRegression, LinearRegression, {"regParam": 0.5}),
        (RidgeClassifier, LogisticRegression, {"regParam": 0.05, "labelCol": "clicked"}),
    ):
        model, peer = (stage(**params, **own).fit(frame) for stage in (ours, theirs))
        assert_like(model, peer, 1e-5)
        assert 0 < model.coefficients.numNonzeros() == peer.coefficients.numNonzeros() < 5
