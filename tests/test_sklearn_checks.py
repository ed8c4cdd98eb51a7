"""scikit-learn's checks of an estimator. Each shape in them compiles, so two models stand in."""

import jax
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxprml as jp
from jaxprml.sklearn import Classifier, Regressor


@parametrize_with_checks(
    [
        Regressor(jp.Linear(penalty=jp.penalties.Ridge(1.0))),
        Classifier(jp.GaussianClassifier(shrinkage=0.1)),
    ]
)
def test_an_estimator_passes_with_x64_off(estimator, check):
    with jax.enable_x64(False):
        check(estimator)
