"""Bases against SciPy, scikit-learn, finite differences and repeated rows."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate, special
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_moons
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from jaxprml.bases import (
    Basis,
    BSpline,
    Custom,
    Gaussian,
    Polynomial,
    Sigmoid,
    Standardize,
    chain_features,
    chain_names,
    chain_size,
    place_chain,
    stages,
)
from jaxprml.pytree import replace

X = np.random.default_rng(0).normal(size=(24, 2)) * [1.0, 3.0]
ONES = np.ones(24)
PLACED_FROM_DATA = {
    "gaussian-1": (Gaussian(5), 1),
    "gaussian-2": (Gaussian(5), 2),
    "sigmoid": (Sigmoid(4), 2),
    "bspline": (BSpline(7), 2),
    "standardize": (Standardize(), 2),
}
placed_from_data = pytest.mark.parametrize(
    ("basis", "x"), [(b, X[:, :d]) for b, d in PLACED_FROM_DATA.values()], ids=PLACED_FROM_DATA
)


def waves(params, x):
    return jnp.sin(params["frequency"] * x)


class Shifted(Basis):
    origin: float | None = None

    def features(self, x):
        return x - self.origin

    def place(self, x, weights):
        return self.updated(origin=weights @ x[:, 0] / weights.sum())


place = jax.jit(place_chain)
features = jax.jit(chain_features)


def design(basis, x, weights):
    return features(place(basis, x, weights), x)


@pytest.fixture(autouse=True)
def _strict_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@pytest.mark.parametrize(("num_inputs", "degree"), [(1, 1), (1, 9), (2, 5), (4, 3)])
def test_polynomial_equals_scikit_learn(num_inputs, degree):
    x = np.random.default_rng(1).normal(size=(5, num_inputs))
    reference = PolynomialFeatures(degree, include_bias=False).fit(x)
    basis = Polynomial(degree)
    assert_allclose(basis(x), reference.transform(x), rtol=1e-14)
    assert basis.size(num_inputs) == reference.n_output_features_
    inputs = tuple(f"x{d}" for d in range(num_inputs))
    assert basis.names(inputs) == tuple(reference.get_feature_names_out())


def test_polynomial_extremes():
    assert Polynomial(0)(X).shape == (24, 0)
    assert design((Polynomial(0), Standardize(), Polynomial(2)), X, ONES).shape == (24, 0)
    assert Polynomial(10).size(100) == math.comb(110, 10) - 1
    with pytest.raises(ValueError, match="46,897,636,623,980 columns"):
        Polynomial(10)(np.ones((1, 100)))
    assert Polynomial(3)(np.array([2024], np.int32))[0, 2] == 2024**3


@pytest.mark.parametrize(("num_inputs", "degree"), [(1, 6), (2, 3), (2, 1), (2, 0)])
def test_change_of_variables(num_inputs, degree):
    x, center, scale = X[:, :num_inputs], X[0, :num_inputs], 1 + abs(X[1, :num_inputs])
    expand = PolynomialFeatures(degree).fit_transform
    change = jax.jit(Polynomial(degree).change_of_variables)
    assert_allclose(expand(x) @ change(center, scale), expand((x - center) / scale), atol=1e-12)
    identity = np.eye(expand(x).shape[1])
    assert_array_equal(change(np.zeros(num_inputs), np.ones(num_inputs)), identity)


def test_powers_have_exact_derivatives_at_zero():
    def total(center):
        return Polynomial(3).change_of_variables(center, jnp.ones(2)).sum()

    # The sum of all monomials in 1 - center.
    assert_allclose(jax.jit(jax.jacrev(jax.grad(total)))(np.zeros(2)), [[10, 5], [5, 10]])


@pytest.mark.parametrize("width", [0.7, np.array([0.5, 2.0])])
def test_gaussian_and_sigmoid_formulas(width):
    centers = X[:3] + 0.1
    distances = cdist(X / width, centers / width, "sqeuclidean")
    assert_allclose(Gaussian(centers=centers, width=width)(X), np.exp(-distances / 2))
    blocks = [special.expit((X / width)[:, [d]] - (centers / width)[:, d]) for d in range(2)]
    assert_allclose(Sigmoid(centers=centers, width=width)(X), np.hstack(blocks))


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("knots", [[0, 0.3, 0.4, 1], [0, 0, 0.5, 0.5, 1]])
def test_bspline_equals_scipy_and_is_flat_outside(knots, degree):
    x = np.r_[-1, np.linspace(0, 1, 21), 2]
    padded = np.pad(knots, degree, mode="edge")
    reference = interpolate.BSpline.design_matrix(x.clip(0, 1), padded, degree).toarray()
    assert_allclose(BSpline(knots=knots, degree=degree)(x), reference, atol=1e-14)
    assert_allclose(BSpline(knots=knots[::-1], degree=degree)(x), reference, atol=1e-14)


def test_bspline_keeps_its_slope_at_the_ends_and_passes_nan_on():
    slope = jax.jit(jax.vmap(jax.grad(lambda x: BSpline(knots=[0, 1])([x])[0] @ np.arange(4.0))))
    assert_allclose(slope(np.array([0.0, 1.0])), 3)
    assert np.isnan(BSpline(knots=[0, 1], degree=0).features(jnp.array([[np.nan]]))).all()


def test_knots_are_near_the_quantiles():
    x = np.random.default_rng(2).exponential(size=(2000, 1))
    knots = place(BSpline(8), x, np.ones(2000)).knots
    assert_allclose(knots, np.quantile(x, np.linspace(0, 1, 6)), atol=0.04)


@pytest.mark.parametrize("others", [[1, 2, 3, 4, 5], [-5, -4, -3, -2, -1], [-2, -1, 1, 2, 3]])
def test_bspline_on_mostly_zeros_is_continuous(others):
    x = np.r_[np.zeros(20), others][:, None]
    basis = place(BSpline(9), x, np.ones(25))
    knots = np.asarray(basis.knots)
    assert (np.diff(knots) > 0).all()
    assert_allclose(np.sum(basis(knots), axis=1), 1)
    for step in (-1e-12, 1e-12):
        assert_allclose(basis(knots + step), basis(knots), atol=1e-7)


def test_standardize_equals_scikit_learn():
    weights = np.linspace(0.1, 2, 24)
    reference = StandardScaler().fit(X, sample_weight=weights).transform(X)
    assert_allclose(design(Standardize(), X, weights), reference)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_standardize_tells_constant_from_small_and_large(dtype):
    z = X[:, 0]
    x = np.column_stack([0.1 * ONES, 1e-9 * z, 1e30 * z, 1e-30 * z]).astype(dtype)
    result = np.asarray(design(Standardize(), x, ONES.astype(dtype)))
    assert_array_equal(result[:, 0], 0)
    assert_allclose(result[:, 1:].T, [(z - z.mean()) / z.std()] * 3, atol=1e-5)


def test_gaussian_centres_cover_the_data_as_k_means_does():
    x = StandardScaler().fit_transform(make_moons(300, noise=0.08, random_state=0)[0])
    centers = place(Gaussian(20), x, np.ones(300)).centers
    inertia = cdist(x, centers, "sqeuclidean").min(axis=1).sum()
    assert inertia < 1.3 * KMeans(20, random_state=0).fit(x).inertia_


def test_given_fields_are_kept_and_the_rest_placed():
    x = np.arange(24.0)[:, None]
    assert place(Gaussian(centers=[0, 2, 4]), x, ONES).width == 2
    assert place(Sigmoid(centers=[0, 2, 4]), x, ONES).width == 1
    assert_array_equal(place(Gaussian(2, width=0.5), x, ONES).centers, [0, 23])
    assert place(Gaussian(5, width=0.5), X, ONES).width == 0.5
    assert_allclose(design(Standardize(mean=0), x, ONES), x / x.std())


@placed_from_data
def test_a_placed_basis_stays_put_and_passes_its_constructor(basis, x):
    placed = place(basis, x, ONES)
    assert placed.is_placed
    assert not basis.is_placed
    expected = features(placed, x)
    assert_array_equal(features(placed.place(2 * x + 1, ONES), x), expected)
    assert_array_equal(features(type(basis)(**vars(placed)), x), expected)
    inputs = ("a", "b")[: x.shape[1]]
    assert expected.shape[1] == basis.size(len(inputs)) == len(set(basis.names(inputs)))


@placed_from_data
def test_weights_are_frequencies_and_order_is_lost(basis, x):
    counts = np.tile([0, 1, 2, 1], 6)
    repeated = np.repeat(x, counts, axis=0)[::-1]
    expected = features(place(basis, repeated, ONES), x)
    spoiled = np.where(counts[:, None] > 0, x, 1e200)
    for unit in (1.0, 0.013):
        assert_allclose(features(place(basis, spoiled, unit * counts), x), expected, atol=1e-11)


@placed_from_data
def test_units_do_not_matter(basis, x):
    x = np.round(64 * x)
    expected = design(basis, x, ONES)
    assert_allclose(design(basis, x + 1.7e9, ONES), expected, atol=1e-7)
    assert_allclose(design(basis, x * [1e-12, 1e9][: x.shape[1]], ONES), expected, atol=1e-11)


@placed_from_data
def test_derivatives_through_placing(basis, x):
    rng = np.random.default_rng(3)
    mix = rng.normal(size=basis.size(x.shape[1]))
    dx, dw = rng.normal(size=x.shape), rng.normal(size=24)

    def along(step, x, weights):
        return jnp.sin(design(basis, x + step * dx, weights + step * dw) @ mix).sum()

    @jax.jit
    def derivatives(step, x, weights):
        return jax.jvp(lambda s: jax.value_and_grad(along)(s, x, weights), (step,), (1.0,))

    (_, slope), (_, curvature) = derivatives(0.0, x, ONES)
    above, below = (np.array(derivatives(step, x, ONES)[0]) for step in (1e-6, -1e-6))
    assert_allclose([slope, curvature], (above - below) / 2e-6, rtol=1e-5)
    for rows, weights in [(0 * x + 0.1, ONES), (x, np.eye(24)[3]), (x.round(), ONES)]:
        assert np.isfinite(derivatives(0.0, rows, weights)).all()


@pytest.mark.parametrize(
    ("basis", "path", "value"),
    [
        (Gaussian(centers=X[:3]), "width", 1.5),
        (Sigmoid(3, width=1), "centers", X[:3]),
        (BSpline(6), "knots", np.array([-2, -0.5, 0.3, 2])),
        (Custom(waves, {"frequency": 1}), "params.frequency", 0.7),
    ],
)
def test_fields_can_be_traced(basis, path, value):
    def total(factor):
        return jnp.sin(design(replace(basis, {path: factor * value}), X, ONES)).sum()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(1 + 1e-6 * np.arange(-1, 2))
    assert_allclose(slopes[1], (values[2] - values[0]) / 2e-6, rtol=1e-6)


@placed_from_data
def test_float32_lanes_equal_single_float64_designs(basis, x):
    folds = np.stack([ONES, np.arange(24) % 3])
    with jax.enable_x64(False):
        lanes = jax.jit(jax.vmap(lambda weights: design(basis, x, weights)))(folds)
    assert lanes.dtype == np.float32
    assert_allclose(lanes, [design(basis, x, weights) for weights in folds], atol=1e-4)


@pytest.mark.parametrize(
    "basis",
    [
        *(basis for basis, _ in PLACED_FROM_DATA.values()),
        Polynomial(3),
        Gaussian(centers=X[:3], width=1),
        Sigmoid(centers=[0, 1]),
        BSpline(knots=[0, 1]),
        Standardize(0, [1, 2]),
        Custom(waves, {"frequency": np.ones((1, 2))}),
    ],
    ids=lambda basis: type(basis).__name__,
)
def test_features_keep_float32_with_x64_on(basis):
    x = X.astype(np.float32)
    result = jax.eval_shape(lambda b, x, w: b.place(x, w).features(x), basis, x, x[:, 0])
    assert result.dtype == np.float32


@pytest.mark.parametrize("basis", [Gaussian(1), Gaussian(4), Sigmoid(1), BSpline(4), Standardize()])
def test_a_single_row(basis):
    placed = place(basis, X[:1, :1], ONES[:1])
    assert np.isfinite(features(type(basis)(**vars(placed)), X[:, :1])).all()


def test_chains_apply_left_to_right():
    chain = (Standardize(), Polynomial(2), Standardize())
    squares = PolynomialFeatures(2, include_bias=False).fit_transform((X - X.mean(0)) / X.std(0))
    assert_allclose(design(chain, X, ONES), StandardScaler().fit_transform(squares), atol=1e-13)
    assert chain_size(chain, 2) == 5
    assert chain_names(chain, ("a", "b c")) == ("a", "b c", "a^2", "a (b c)", "(b c)^2")
    assert place_chain(None, X, ONES) is None
    assert stages(None) == place_chain((), X, ONES) == ()


def test_user_bases():
    assert not Shifted().is_placed
    assert_allclose(design(Shifted(), X, ONES), X - X[:, 0].mean())
    assert_allclose(design(Shifted(1.0), X, ONES), X - 1)
    assert Shifted().names(("a", "b")) == ("shifted0", "shifted1")
    step = Custom(lambda _, x: x[:, 0] > 0)
    assert step.is_placed
    assert step.size(2) == 1
    assert_array_equal(step(X), 1.0 * (X[:, :1] > 0), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Polynomial(-1), ValueError, "degree must be at least 0"),
        (lambda: Polynomial(2.5), TypeError, "degree must be an integer"),
        (lambda: Polynomial(True), TypeError, "degree must be an integer"),
        (lambda: jax.jit(Polynomial)(2), TypeError, "cannot be traced"),
        (Gaussian, ValueError, "needs count or centers"),
        (lambda: Gaussian(3, width=0), ValueError, "width must be finite and positive"),
        (lambda: Gaussian(3, width=abs(X)), ValueError, "one value per input"),
        (lambda: Gaussian(centers=5), ValueError, "give count instead"),
        (lambda: Gaussian(3, [0, 1]), ValueError, "there are 2 centers"),
        (lambda: Gaussian(3)(X), ValueError, "not placed: it lacks centers and width"),
        (lambda: Gaussian(2, [0, 1], 1)(X), ValueError, "x has 2 inputs"),
        (lambda: Sigmoid(centers=X, width=1)(X[:, 0]), ValueError, "x has 1 input"),
        (lambda: Standardize([0, 0, 0], 1)(X), ValueError, r"mean has shape \(3,\)"),
        (BSpline, ValueError, "needs count or knots"),
        (lambda: BSpline(3), ValueError, "Raise count or lower degree"),
        (lambda: BSpline(5, [0, 1]), ValueError, "4 functions"),
        (lambda: Custom(lambda x: x), TypeError, r"fn\(params, x\)"),
        (lambda: Custom(waves, {"frequency": "high"}), TypeError, "real numbers"),
        (lambda: Custom(lambda _, x: x.T)(X), ValueError, r"returned shape \(2, 24\)"),
        (lambda: Custom(lambda _, x: [x])(X), ValueError, "returned a list"),
        (lambda: Polynomial(2)(X[None]), ValueError, r"\(N,\) or \(N, D\)"),
        (lambda: Polynomial(2)(["a"]), TypeError, "real numbers"),
        (lambda: stages(Standardize), TypeError, "make an instance"),
        (lambda: stages(jnp.sin), TypeError, "Custom"),
        (lambda: stages((Standardize(), (Polynomial(2),))), TypeError, "flat tuple"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
