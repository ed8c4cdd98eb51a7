"""The two cells of each row in the tables of docs/sklearn.md, run as written, agree."""

import functools
import json
import re

import numpy as np
import pytest
from common import assert_close
from sklearn import discriminant_analysis, linear_model, naive_bayes, pipeline, preprocessing, svm
from sklearn.base import is_classifier
from sklearn_common import GLMNET_ANSWERS, PAGE, VALUES, X, rows_under, targets_for

import jaxprml as jp
from jaxprml.sklearn import Classifier, Regressor

THEIR_NAMES = {"lasso_path": functools.partial(linear_model.lasso_path, tol=1e-13)}
for module in discriminant_analysis, linear_model, naive_bayes, pipeline, preprocessing, svm:
    THEIR_NAMES = vars(module) | THEIR_NAMES
OUR_NAMES = VALUES | {"np": np, "jp": jp, "Regressor": Regressor, "Classifier": Classifier}
exec(re.search(r"## From scikit-learn.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], OUR_NAMES)

SKLEARN_ROWS = rows_under("scikit-learn")
ESTIMATOR_ROWS = [row for row in SKLEARN_ROWS if row[1].startswith(("Regressor", "Classifier"))]
# HuberRegressor's L-BFGS stops early, LIBSVM keeps its kernel in float32, and the evidence is flat.
ACCURACY = {"HuberRegressor": 1e-4, "SVC": 1e-5, "BayesianRidge": 1e-4}


def converged(estimator):
    tight = {"tol": 1e-12, "max_iter": 100_000}
    return estimator.set_params(**{k: v for k, v in tight.items() if k in estimator.get_params()})


@pytest.mark.filterwarnings("ignore:.*use_legacy_attributes")
@pytest.mark.parametrize(("their_call", "our_call"), ESTIMATOR_ROWS, ids=lambda call: call[:44])
def test_an_estimator_equals_that_of_scikit_learn(their_call, our_call):
    y, rtol = targets_for(our_call), ACCURACY.get(their_call.partition("(")[0], 1e-6)
    theirs = converged(eval(their_call, OUR_NAMES | THEIR_NAMES)).fit(X, y)
    ours = eval(our_call, OUR_NAMES | vars(theirs) if "scale_" in our_call else OUR_NAMES).fit(X, y)
    new = X[::-1] * 1.1
    if is_classifier(theirs):
        assert ours.classes_.tolist() == theirs.classes_.tolist()
        assert ours.predict(new).tolist() == theirs.predict(new).tolist()
        if isinstance(theirs, svm.SVC):  # Its sign is positive for the first class of a pair.
            pairs = theirs.set_params(decision_function_shape="ovo").decision_function(new)
            assert_close(-ours.fit_.pairwise_decisions(new), pairs, rtol)
        else:
            assert_close(ours.predict_proba(new), theirs.predict_proba(new), rtol)
    else:
        options = {"return_std": True} if ours.posterior else {}
        assert_close(ours.predict(new, **options), theirs.predict(new, **options), rtol)
    if hasattr(theirs, "coef_") and "GaussianClassifier" not in our_call:
        assert_close(ours.coef_, theirs.coef_, rtol)
        assert_close(ours.intercept_, theirs.intercept_, rtol)
    if hasattr(theirs, "mse_path_"):
        assert_close(ours.search_.scores, theirs.mse_path_.mean(axis=1), rtol)


@pytest.mark.parametrize(
    ("their_call", "our_call"),
    [row for row in SKLEARN_ROWS if row not in ESTIMATOR_ROWS],
    ids=lambda call: call[:10],
)
def test_a_function_equals_that_of_scikit_learn(their_call, our_call):
    names = OUR_NAMES | {"y": targets_for(our_call)}
    assert_close(eval(our_call, names), eval(their_call, names | THEIR_NAMES), 1e-8)


@pytest.mark.parametrize(("their_call", "our_call"), rows_under("glmnet"), ids=lambda c: c[:44])
def test_a_call_equals_that_of_glmnet(their_call, our_call):
    expected = json.loads(GLMNET_ANSWERS.read_text())[their_call]
    ours = eval(our_call, OUR_NAMES | {"y": targets_for(our_call)})
    if hasattr(ours, "predict_proba"):
        proba = ours.predict_proba(X)[:10].T
        ours = proba[1] if "binomial" in their_call else proba
    elif isinstance(ours, jp.Fit):
        ours = ours.predict(X)[..., :10]
    assert_close(np.ravel(ours), expected, 1e-7)
