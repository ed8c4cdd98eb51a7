"""`Regressor` and `Classifier` among scikit-learn's tools, on the data that their users bring."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import assert_close, ridge
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn_common import THREE_CLASSES, TWO_CLASSES, WEIGHTS, N, X, Y

import jaxprml as jp
from jaxprml.sklearn import Classifier, Regressor

RIDGE = jp.Linear(penalty=jp.penalties.Ridge(2.0))
LOGISTIC = jp.Linear(None, jp.likelihoods.Bernoulli(), jp.penalties.Ridge(2.0))
NAMES = ["d", "a", "c", "b"]
TOWNS = np.array(["Rye", "Ayr", "Ely"])[np.arange(N) % 3]
LAMS = [0.01, 4, 1000]


@pytest.fixture(autouse=True)
def _x64_off():
    """JAX's default, in which a slip would narrow a result."""
    with jax.enable_x64(False):
        yield


def frame_of(library, x):
    return library.DataFrame(dict(zip(NAMES, x.T, strict=True)))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "form",
    [np.asarray, np.ndarray.tolist, jax.numpy.asarray, pd.DataFrame, pl.DataFrame],
    ids=["numpy", "list", "jax", "pandas", "polars"],
)
def test_float32_data_is_fitted_in_float64_and_the_flag_is_left_alone(x64, form):
    x, y = X.astype(np.float32), Y.astype(np.float32)
    coef, intercept = ridge(x.astype(float), y.astype(float), 2.0)
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(x.astype(float), THREE_CLASSES)
    with jax.enable_x64(x64):
        regressor = Regressor(RIDGE).fit(form(x), y)
        classifier = Classifier(jp.GaussianClassifier()).fit(form(x), THREE_CLASSES)
        results = regressor.predict(form(x)), regressor.coef_, classifier.predict_proba(form(x))
        assert jax.config.jax_enable_x64 == x64
    expected = x @ coef + intercept, coef, theirs.predict_proba(x.astype(float))
    for result, reference in zip(results, expected, strict=True):
        assert type(result) is np.ndarray
        assert result.flags.writeable
        assert_close(result, reference, 1e-12)


def test_timestamps_are_resolved():
    seconds = 1.7e9 + X
    assert_close(Regressor(RIDGE).fit(seconds, Y).coef_, ridge(seconds - 1.7e9, Y, 2.0)[0])


def test_the_inner_fit_is_never_narrowed():
    seconds = 1.7e9 + X
    regressor = Regressor(RIDGE).fit(seconds, Y)
    with pytest.raises(ValueError, match=r"computed in float64.*enable_x64"):
        regressor.fit_.predict(seconds)
    with jax.enable_x64(True):
        assert_close(regressor.fit_.predict(seconds), regressor.predict(seconds))


def test_rows_are_paired_by_position_whatever_their_index():
    x, y = pd.DataFrame(X, index=np.arange(N)[::-1]), pd.DataFrame(Y)
    assert_close(Regressor(RIDGE).fit(x, y).coef_[0], ridge(X, Y, 2.0)[0])


def test_sample_weights_are_those_of_scikit_learn():
    theirs = linear_model.Ridge(2.0).fit(X, Y, WEIGHTS)
    assert_close(Regressor(RIDGE).fit(X, Y, pd.Series(WEIGHTS)).coef_, theirs.coef_)
    assert_close(Regressor(RIDGE).fit(X, Y, 4).coef_, ridge(X, Y, 0.5)[0])


def test_many_targets_have_a_row_each():
    y = np.column_stack([Y, X[:, 0] * Y])
    ours, theirs = Regressor(RIDGE).fit(X, pd.DataFrame(y)), linear_model.Ridge(2.0).fit(X, y)
    assert_close(ours.coef_, theirs.coef_)
    assert_close(ours.intercept_, theirs.intercept_)


def test_a_grid_search_over_a_pipeline_equals_that_over_scikit_learns_ridge():
    def search(step, name):
        pipeline = make_pipeline(StandardScaler(), step)
        return GridSearchCV(pipeline, {name: LAMS}, error_score="raise").fit(X, Y)

    ours = search(Regressor(RIDGE), "regressor__model__penalty__lam")
    theirs = search(linear_model.Ridge(), "ridge__alpha")
    assert_close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_close(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "neg_log_loss"])
def test_scorers_read_a_classifier_in_whatever_order_it_lists_its_classes(scoring):
    ours = Classifier(jp.GaussianClassifier(classes=["yes", "no"]))
    theirs = LinearDiscriminantAnalysis(solver="lsqr")
    scores = [
        cross_val_score(e, X, TWO_CLASSES, scoring=scoring, cv=KFold(2)) for e in (ours, theirs)
    ]
    assert_close(*scores)


def test_coefficients_follow_the_sorted_classes():
    ours = Classifier(LOGISTIC).set_params(model__likelihood__classes=["yes", "no"])
    theirs = linear_model.LogisticRegression(alpha=2.0, solver="newton-cholesky", tol=1e-12)
    assert_close(ours.fit(X, TWO_CLASSES).coef_, theirs.fit(X, TWO_CLASSES).coef_)
    assert_close(ours.predict_log_proba(X), theirs.predict_log_proba(X))

    ours = Classifier(jp.SVM(jp.kernels.Linear(), classes=["oak", "ash", "elm"]))
    theirs = svm.SVC(kernel="linear", tol=1e-12).fit(X, THREE_CLASSES)
    assert_close(ours.fit(X, THREE_CLASSES).coef_, theirs.coef_, 1e-5)
    assert_close(ours.intercept_, theirs.intercept_, 1e-5)
    assert not hasattr(ours, "predict_proba")


def test_parameters_reach_into_the_model_and_leave_the_original_alone():
    model = jp.Linear((jp.bases.Standardize(), jp.bases.Polynomial(2)))
    original = Regressor(model, ["penalty.lam"], jp.criteria.KFold(5))
    changed = clone(original).set_params(
        model__penalty__lam=3,
        model__penalty=jp.penalties.Lasso(1.0),
        model__basis__1__degree=4,
        criterion__k=3,
    )
    assert changed.model.penalty.lam == changed.get_params()["model__penalty__lam"] == 3
    assert (changed.model.basis[1].degree, changed.criterion.k) == (4, 3)
    assert (original.model.penalty, original.model.basis[1].degree) == (None, 2)
    assert clone(original).model is model
    with pytest.raises(ValueError, match=r"'model\.penalty\.alpha' is not a path.*penalty\.lam"):
        changed.set_params(model__penalty__alpha=1)
    with pytest.raises(ValueError, match="at least 0"):
        changed.set_params(model__penalty__lam=-1)


def test_a_search_inside_fit_survives_pickling_in_float64():
    ours = Regressor(RIDGE, {"penalty.lam": LAMS}, jp.criteria.LeaveOneOut()).fit(X, Y)
    theirs = linear_model.RidgeCV(LAMS).fit(X, Y)
    loaded = pickle.loads(pickle.dumps(ours))
    assert loaded.best_params_ == {"penalty.lam": theirs.alpha_}
    assert_close(loaded.search_.best_score, -theirs.best_score_, 1e-12)
    assert_close(loaded.predict(X), theirs.predict(X), 1e-12)
    assert not hasattr(clone(loaded), "best_params_")


def test_a_posterior_gives_the_classical_error_of_prediction():
    design = np.column_stack([np.ones(N), X])
    dof, squares = N - 5, np.linalg.lstsq(design, Y)[1][0]
    leverage = np.diag(design @ np.linalg.pinv(design))
    _, std = Regressor(jp.Linear(), posterior=True).fit(X, Y).predict(X, return_std=True)
    assert_close(std, np.sqrt(squares / (dof - 2) * (1 + leverage)))


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_gives_its_names(library):
    frame = frame_of(library, X)
    ours = Regressor(RIDGE).fit(frame, library.Series(Y))
    assert ours.feature_names_in_.tolist() == list(ours.fit_.feature_names) == NAMES
    with pytest.raises(ValueError, match="same order"):
        ours.predict(frame[sorted(NAMES)])
    with pytest.raises(ValueError, match="column 'c' holds nan in row 0"):
        ours.predict(frame_of(library, X * [1, 1, np.nan, 1]))
    assert not hasattr(ours.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("form", ["pandas", "category", "polars", "objects", "lists"])
def test_text_columns_equal_scikit_learns_encoding(form):
    columns = {"area": X[:, 0].astype(np.float32), "town": TOWNS}
    frame = pd.DataFrame(columns)
    x = {
        "pandas": frame,
        "category": frame.astype({"town": "category"}),
        "polars": pl.DataFrame(columns),
        "objects": frame.to_numpy(),
        "lists": frame.to_numpy().tolist(),
    }[form]
    basis = jp.bases.Columns({1 if form in ("objects", "lists") else "town": jp.bases.OneHot()})
    ours = pickle.loads(pickle.dumps(Regressor(jp.replace(RIDGE, {"basis": basis})).fit(x, Y)))
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    wide = frame.astype({"area": float})
    theirs = make_pipeline(encoder, linear_model.Ridge(2.0)).fit(wide, Y)
    assert ours.n_features_in_ == 2
    assert_close(ours.predict(x), theirs.predict(wide), 1e-12)


def test_a_parameter_can_name_a_column():
    basis = jp.bases.Columns({"floor__area.m2": jp.bases.Polynomial(2)})
    name = "model__basis__floor__area__m2__degree"
    assert Regressor(jp.Linear(basis)).set_params(**{name: 3}).get_params()[name] == 3


def test_a_failed_fit_leaves_no_earlier_one_behind():
    ours = Regressor(RIDGE).fit(X, Y)
    with pytest.raises(ValueError, match="nan"):
        ours.fit(frame_of(pd, X), Y * np.nan)
    with pytest.raises(NotFittedError):
        ours.predict(frame_of(pd, X))


@pytest.mark.parametrize(
    ("estimator", "x", "y", "error", "message"),
    [
        (Regressor(LOGISTIC), X, Y, TypeError, "Wrap this model in Classifier"),
        (Classifier(RIDGE), X, TWO_CLASSES, TypeError, "predicts numbers"),
        (Regressor(linear_model.Ridge()), X, Y, TypeError, "model must be"),
        (Regressor(RIDGE, criterion=jp.criteria.KFold()), X, Y, ValueError, "needs tune="),
        (Regressor(RIDGE, ["penalty.lam"], KFold()), X, Y, TypeError, "jp.criteria.KFold"),
        (Regressor(RIDGE, options={"weights": WEIGHTS}), X, Y, TypeError, "weights"),
        (Regressor(RIDGE), np.ma.masked_greater(X, 4), Y, ValueError, "holds nan"),
        (Regressor(RIDGE), pd.DataFrame({"town": TOWNS}), Y, TypeError, "column 'town'"),
        (Classifier(LOGISTIC), X, THREE_CLASSES, ValueError, "Categorical"),
        (Classifier(LOGISTIC), X, [np.nan, *TWO_CLASSES[1:]], ValueError, "row 0"),
    ],
)
def test_a_mistake_is_named(estimator, x, y, error, message):
    with pytest.raises(error, match=message):
        estimator.fit(x, y)
