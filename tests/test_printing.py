"""Models and results print as one short line, whatever their leaves hold."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxprml as jp
from jaxprml.bases import Columns, Custom, Gaussian, OneHot
from jaxprml.penalties import Ridge

X = pd.DataFrame({"age": [0.0, 1, 2, 4], "city": list("abab")})
T = np.array([1.0, 6, 5, 12])  # 1 + 2 age + 3 [city = b]
MODEL = jp.Linear(Columns({"city": OneHot(drop_first=True)}), penalty=Ridge(0.0))


@pytest.fixture(scope="module")
def fit():
    return jp.fit(MODEL, X, T)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (jp.Linear(), "Linear()"),
        (MODEL, "Linear(basis=Columns({'city': OneHot(drop_first=True)}), penalty=Ridge(lam=0))"),
        (jp.SVM(jp.kernels.RBF([1 / 3, 2]), C=5), "SVM(kernel=RBF(gamma=[0.3333, 2]), C=5)"),
        (Gaussian(centers=np.ones((9, 2))), "Gaussian(centers=float64[9, 2])"),
        (OneHot(range(1008)), "OneHot(levels=(0, 1, 2, 3, 4, 5, 6, 7, ... 1,000 more))"),
        (Custom(jnp.add, {"w": np.ones(9)}), "Custom(fn=add, params={'w': float64[9]})"),
        (jp.criteria.HoldOut(X, T), "HoldOut(x=DataFrame[4, 2], t=[1, 6, 5, 12])"),
    ],
)
def test_a_model_shows_what_differs_from_its_defaults(value, text):
    assert repr(value) == text


def test_a_fit_names_its_coefficients(fit):
    numbers = "(CONVERGED, coef={'city=b': 3, 'age': 2}, intercept=1)"
    assert repr(fit) == repr(jax.device_get(fit)) == f"LinearFit{numbers}"
    assert repr(jp.posterior(MODEL, X, T)) == f"Posterior{numbers}"


def test_an_svm_counts_its_support_vectors():
    fit = jp.fit(jp.SVM(jp.kernels.Linear(), C=10), [-2, -1, 1, 2], list("aabb"))
    assert repr(fit) == "SVMFit(CONVERGED, classes=('a', 'b'), kernel=Linear(), 2 support vectors)"


def test_a_batch_tallies_its_statuses(fit):
    fits = jax.tree.map(lambda a: np.stack([a] * 10), fit)
    fits = fits.updated(status=np.array([jp.Status.CONVERGED] * 9 + [jp.Status.MAX_STEPS]))
    assert repr(fits) == (
        "LinearFit(batch=(10,), 9 CONVERGED, 1 MAX_STEPS, coef=float64[10, 2], "
        "intercept=float64[10])"
    )


def test_leaves_need_not_be_numbers(fit):
    texts = []
    shapes = jax.eval_shape(lambda fit: texts.append(repr(fit)) or fit, fit)
    assert texts == ["LinearFit(traced, coef=traced float64[2], intercept=traced float64[])"]
    assert repr(shapes) == "LinearFit(no status, coef=float64[2], intercept=float64[])"
    assert repr(jax.tree.map(lambda _: 0, fit)) == "LinearFit(no status, coef=0, intercept=0)"


def test_a_search_shows_its_best_point():
    # The prediction is 2 / (1 + lam), and the held-out target is 1.
    model = jp.Linear(penalty=Ridge(3.0), intercept=False)
    criterion = jp.criteria.HoldOut([1.0, 1.0], [0.0, 2.0])
    best = "best_score=1, best_params={'penalty.lam': 1})"
    over = {"penalty.lam": [0.5, 1, 2]}
    result = jp.sweep(model, [1.0], [2.0], over=over, criterion=criterion)
    assert repr(result) == f"Sweep(shape=(3,), 3 CONVERGED, {best}"
    result = jp.tune(model, [1.0], [2.0], over=["penalty.lam"], criterion=criterion)
    assert repr(result) == f"Tuning(CONVERGED, steps={result.steps}, {best}"


def test_a_grid_of_unlike_fits_shows_its_shape():
    result = jp.sweep(MODEL, X, T, over={"intercept": [True]})
    assert repr(result) == "Sweep(shape=(1,), 1 CONVERGED)"
    assert repr(result.fits) == "FitGrid(shape=(1,), 1 CONVERGED)"
