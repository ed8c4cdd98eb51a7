"""Frames of mixed columns, against scikit-learn's transformers and designs built by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import (
    compose,
    discriminant_analysis,
    linear_model,
    model_selection,
    pipeline,
    preprocessing,
    svm,
)

import jaxprml as jp
from jaxprml.bases import Columns, Gaussian, OneHot, Polynomial, Standardize
from jaxprml.penalties import Lasso, Ridge

HoldOut, KFold = jp.criteria.HoldOut, jp.criteria.KFold

N = 60
RNG = np.random.default_rng(0)
CITY = np.array(["Oslo", "Lima", "Pune"])[np.arange(N) % 3]
ROOMS = RNG.choice([2, 3, 5], N)
FRAME = pd.DataFrame(
    {"age": RNG.normal(size=N), "city": CITY, "size": RNG.normal(size=N), "rooms": ROOMS}
)
T = (FRAME.age**2 + 2 * (CITY == "Lima") - (ROOMS == 3) + FRAME["size"]).to_numpy()
T = T + RNG.normal(size=N)
LABELS = np.where(np.median(T) < T, "dear", "cheap")
FOLDS = np.arange(N) // 20
KEY = jax.random.key(0)


def basis(drop_first=False):
    return Columns({"age": Polynomial(2), ("city", "rooms"): OneHot(drop_first=drop_first)})


def transformer(drop=None):
    parts = [
        ("age", preprocessing.PolynomialFeatures(2, include_bias=False), ["age"]),
        ("levels", preprocessing.OneHotEncoder(drop=drop), ["city", "rooms"]),
    ]
    return compose.ColumnTransformer(parts, remainder="passthrough", sparse_threshold=0)


MODEL, PLAIN = jp.Linear(basis(), penalty=Ridge(0.5)), jp.Linear(penalty=Ridge(0.5))
DESIGN, REDUCED = transformer().fit_transform(FRAME), transformer("first").fit_transform(FRAME)
NAMES = (
    "age",
    "age^2",
    "city=Lima",
    "city=Oslo",
    "city=Pune",
    "rooms=2",
    "rooms=3",
    "rooms=5",
    "size",
)
POLARS = pl.DataFrame(FRAME.to_dict("list"))


def close(a, b, tol=1e-9):
    assert_allclose(a, b, rtol=tol, atol=tol)


@pytest.fixture(scope="module")
def fit():
    return jp.fit(MODEL, FRAME, T)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"city": object, "rooms": float}),
        FRAME.astype({"city": "category", "rooms": "category"}),
        FRAME.convert_dtypes(),
        FRAME.set_axis(np.arange(N)[::-1]),
        POLARS,
        POLARS.cast({"city": pl.Categorical, "rooms": pl.UInt8}),
        POLARS.cast({"city": pl.Enum(["Lima", "Oslo", "Pune", "Rome"])}),
    ],
)
def test_every_kind_of_frame_matches_scikit_learn(frame, fit):
    reference = linear_model.Ridge(0.5).fit(DESIGN, T)
    own = jp.fit(MODEL, frame, T, weights=np.ones(N))
    assert own.feature_names == NAMES
    close(own.coef, reference.coef_)
    close(fit.features(frame), DESIGN)
    close(fit.predict(frame[list(frame.columns)[::-1]]), reference.predict(DESIGN))


def test_extra_columns_and_rows_without_names_predict_the_same(fit):
    expected = fit.predict(FRAME)
    for x in FRAME.assign(note="a"), FRAME.to_numpy(), FRAME.to_numpy().tolist(), fit.encode(FRAME):
        close(fit.predict(x), expected)
    close(jp.fit(fit.placed_model, FRAME.iloc[:, ::-1], T).coef, fit.coef)


def test_positions_choose_columns_of_frames_and_arrays(fit):
    model = jp.replace(MODEL, {"basis": Columns({0: Polynomial(2), (1, -1): OneHot()})})
    assert jp.fit(model, FRAME, T).feature_names == NAMES
    close(jp.fit(model, FRAME.to_numpy(), T).coef, fit.coef)


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        ([True, False, True], (False, True)),
        (pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True), ("low", "high")),
        (pl.Series(["low", "high", "low"], dtype=pl.Enum(["low", "high"])), ("low", "high")),
        ([2**60 + 1, 2**60, 2**60 + 1], (2**60, 2**60 + 1)),
        ([0.1, 0.3, 0.1], (0.1, 0.3)),
        ([20240101.5, 20240102.5, 20240101.5], (20240101.5, 20240102.5)),
        ([0.1, 0.1 + 1e-12, 0.1], (0.1, 0.1 + 1e-12)),
    ],
)
@pytest.mark.parametrize("x64", [True, False])
def test_levels_keep_their_type_and_order(column, levels, x64):
    frame = (pl if isinstance(column, pl.Series) else pd).DataFrame({"c": column})
    with jax.enable_x64(x64):
        fit = jp.fit(jp.Linear(OneHot(drop_first=True)), frame, [1.0, 5.0, 3.0])
        assert fit.feature_names == (f"c={levels[1]}",)
        assert fit.placed_model.basis.levels == levels
        close(fit.predict(frame), [2, 5, 2], 1e-5)


@pytest.mark.parametrize(("first", "later"), [(np.float32, float), (float, np.float32)])
def test_a_fraction_is_the_same_level_in_either_precision(first, later):
    placed = OneHot().place(np.array([0.1, 0.3], first), np.ones(2))
    assert_array_equal(placed(np.array([0.3, 0.1], later)), [[0, 1], [1, 0]])
    with pytest.raises(ValueError, match="not among its levels"):
        placed([0.1 + 1e-7])


def test_a_neighbour_of_a_level_is_not_taken_for_it():
    with pytest.raises(ValueError, match="not among its levels"):
        OneHot([0.5, 20240101.5])([20240102.5])


def test_indexes_in_different_orders_are_refused(fit):
    t, shuffled = pd.Series(T), FRAME.sample(frac=1, random_state=0)
    for call in (
        lambda: jp.fit(MODEL, shuffled, t),
        lambda: jp.fit(MODEL, shuffled, T, weights=t.abs()),
        lambda: jp.score(MODEL, FRAME, T, HoldOut(shuffled, t)),
    ):
        with pytest.raises(ValueError, match="same labels in different orders"):
            call()
    close(jp.fit(MODEL, shuffled, t.loc[shuffled.index]).coef, fit.coef)
    close(jp.fit(MODEL, FRAME.set_axis(2 * FRAME.index), t).coef, fit.coef)


def test_stages_follow_and_nest():
    inner = Columns({"city": OneHot(), "age": (Standardize(), Polynomial(2))}, rest=Standardize())
    fit = jp.fit(
        jp.replace(MODEL, {"basis": (inner, Columns({"city=Pune": Standardize()}))}), FRAME, T
    )
    z = preprocessing.scale(np.c_[CITY == "Pune", FRAME[["age", "size", "rooms"]]])
    expected = np.c_[z[:, 0], CITY == "Lima", CITY == "Oslo", z[:, 1], z[:, 1] ** 2, z[:, 2:]]
    close(fit.features(FRAME), expected)
    close(fit.placed_model.basis[0](FRAME.iloc[:, ::-1])[:, 3:], expected[:, 3:])


def test_a_basis_is_placed_on_a_frame_by_itself():
    close(basis().place(POLARS, np.ones(N))(FRAME.iloc[:, ::-1]), DESIGN)


def test_classifiers_match_scikit_learn():
    fit = jp.fit(jp.SVM(jp.kernels.RBF(0.3), basis=basis()), FRAME, LABELS)
    reference = svm.SVC(gamma=0.3, tol=1e-9).fit(DESIGN, LABELS)
    close(fit.decision_function(POLARS), reference.decision_function(DESIGN), 1e-5)
    fit = jp.fit(jp.GaussianClassifier(basis=basis(True)), POLARS, LABELS)
    reference = discriminant_analysis.LinearDiscriminantAnalysis("lsqr").fit(REDUCED, LABELS)
    close(fit.predict_proba(FRAME), reference.predict_proba(REDUCED))


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-9), (False, 1e-3)])
@pytest.mark.parametrize("drop_first", [False, True])
def test_a_gaussian_classifier_ignores_redundant_indicators(drop_first, x64, tolerance):
    levels = OneHot([["Lima", "Oslo", "Pune"], [2, 3, 5]], drop_first)
    model = jp.GaussianClassifier(basis=Columns({("city", "rooms"): levels}))
    for rows in np.full(N, True), CITY != "Lima":  # The second is a fold without the first level.
        design = np.c_[pd.get_dummies(FRAME[rows], columns=["city", "rooms"], drop_first=True)]
        design, labels = design.astype(float), LABELS[rows]
        peer = discriminant_analysis.LinearDiscriminantAnalysis("lsqr").fit(design, labels)
        gaussians = [stats.multivariate_normal(mean, peer.covariance_) for mean in peer.means_]
        density = peer.priors_ @ [gaussian.pdf(design) for gaussian in gaussians]
        with jax.enable_x64(x64):
            fit = jp.fit(model, FRAME, LABELS, weights=rows)
            close(np.asarray(fit.predict_proba(FRAME))[rows], peer.predict_proba(design), tolerance)
            close(np.asarray(fit.log_density(FRAME))[rows], np.log(density), tolerance)


def test_a_posterior_names_its_rows_and_takes_more():
    model = jp.Linear(basis(True))
    first = jp.posterior(model, FRAME[:30], T[:30])
    summary = jp.posterior(model, POLARS[30:, ::-1], T[30:], prior=first).summary()
    design = np.c_[np.ones(N), REDUCED]
    coef, (residual,), *_ = np.linalg.lstsq(design, T)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * residual / (N - 8))
    close([summary["city=Oslo"]["estimate"], *summary.std_error], [coef[3], *errors])
    with pytest.raises(ValueError, match="column 'city' holds 'Rome'"):
        jp.posterior(model, FRAME[30:].assign(city="Rome"), T[30:], prior=first)
    for other in basis(False), Columns({"town": OneHot()}), Columns({"size": OneHot()}):
        with pytest.raises(ValueError, match="differs from that of the prior"):
            jp.posterior(jp.Linear(other), FRAME[30:], T[30:], prior=first)


def test_a_prior_needs_no_rows_if_the_levels_are_listed():
    onehot = Columns({"rooms": OneHot([2, 3, 5]), "city": OneHot(["Lima", "Oslo", "Pune"])})
    model = jp.Linear(onehot, jp.likelihoods.Gaussian(1.0), Ridge(4.0), intercept=False)
    prior = jp.posterior(model, FRAME[:0], T[:0])
    close(prior.covariance, np.eye(8) / 4)
    design = np.c_[DESIGN[:, 5:8], DESIGN[:, 2:5], DESIGN[:, [0, 8]]]
    expected = np.linalg.solve(design.T @ design + 4 * np.eye(8), design.T @ T)
    close(jp.posterior(model, FRAME, T, prior=prior).coef, expected)


def test_held_out_rows_are_matched_by_name():
    reference = linear_model.Ridge(0.5).fit(DESIGN[:30], T[:30])
    score = jp.score(MODEL, FRAME[:30], T[:30], HoldOut(POLARS[30:, ::-1], T[30:]))
    close(score, np.mean((reference.predict(DESIGN[30:]) - T[30:]) ** 2))
    with pytest.raises(ValueError, match="HoldOut x column 'rooms' holds 9 in row 0"):
        jp.score(MODEL, FRAME[:30], T[:30], HoldOut(FRAME[30:].assign(rooms=9), T[30:]))


def test_a_level_that_a_fold_lacks_adds_nothing():
    frame, errors = FRAME.assign(city=np.where(np.arange(N) < 2, "Rome", CITY)), []
    for fold in range(3):
        steps = transformer().set_params(levels__handle_unknown="ignore"), linear_model.Ridge(0.5)
        reference = pipeline.make_pipeline(*steps).fit(frame[fold != FOLDS], T[fold != FOLDS])
        errors.append(reference.predict(frame[fold == FOLDS]) - T[fold == FOLDS])
    close(jp.score(MODEL, frame, T, KFold(folds=FOLDS)), np.mean(np.square(errors)))


@pytest.mark.parametrize("library", [pd, pl])
def test_rows_of_weight_zero_bring_no_level(library):
    frame = library.DataFrame(FRAME.to_dict("list") | {"city": ["Bern", None, *CITY[2:].tolist()]})
    weights = 1.0 * (np.arange(N) > 1)
    fit = jp.fit(MODEL, frame, T, weights=weights)
    reference = linear_model.Ridge(0.5).fit(DESIGN[2:], T[2:])
    assert fit.feature_names == NAMES
    close(fit.coef, reference.coef_)
    with pytest.raises(ValueError, match="holds 'Bern'"):
        fit.predict(frame)
    if library is pd:  # Traced weights cannot change a shape.
        coef = jax.jit(lambda w: jp.fit(MODEL, frame, T, weights=w).coef)(weights)
        close(coef, np.insert(reference.coef_, 2, 0))


def test_a_sweep_reaches_into_columns():
    result = jp.sweep(
        MODEL, FRAME, T, over={"basis.age.degree": [1, 2]}, criterion=KFold(folds=FOLDS)
    )
    for score, x in zip(result.scores, (np.delete(DESIGN, 1, 1), DESIGN), strict=True):
        predicted = model_selection.cross_val_predict(linear_model.Ridge(0.5), x, T, cv=3)
        close(score, np.mean((predicted - T) ** 2))
    assert result.best_fit.feature_names == NAMES


def test_a_sweep_settles_the_parts_that_it_swaps_in():
    model = jp.replace(MODEL, {"basis": Columns({"city": OneHot()})})
    fits = jp.sweep(model, FRAME, T, over={"basis": [basis()]}).fits
    close(fits[0].features(POLARS), DESIGN)
    for other in None, Columns({"city": OneHot(["Pune", "Oslo", "Lima"])}):
        with pytest.raises(ValueError, match="give x column 'city' the levels"):
            jp.sweep(model, FRAME, T, over={"basis": [other]})


def test_tuning_reaches_into_columns():
    parts = {"city": OneHot(), "age": Gaussian(centers=np.linspace(-2, 2, 4))}
    model, held = jp.replace(MODEL, {"basis": Columns(parts)}), HoldOut(FRAME[30:], T[30:])
    result = jp.tune(model, FRAME[:30], T[:30], over=["basis.age.width"], criterion=held)

    def error(width):
        bumps = np.exp(-0.5 * ((DESIGN[:, :1] - np.linspace(-2, 2, 4)) / width) ** 2)
        design = np.c_[DESIGN[:, 2:5], bumps, FRAME[["size", "rooms"]]]
        reference = linear_model.Ridge(0.5).fit(design[:30], T[:30])
        return np.mean((reference.predict(design[30:]) - T[30:]) ** 2)

    width = float(np.squeeze(result.best_params["basis.age.width"]))
    close(result.best_score, error(width))
    assert error(width) < min(error(0.95 * width), error(1.05 * width))
    close(np.mean((result.best_fit.predict(FRAME[30:]) - T[30:]) ** 2), error(width))


def test_the_other_verbs_equal_those_on_the_design():
    fits = jp.bootstrap(MODEL, FRAME, T, KEY, 3)
    close(fits.predict(POLARS), jp.bootstrap(PLAIN, DESIGN, T, KEY, 3).predict(DESIGN))
    assert fits.feature_names == NAMES
    lasso = jp.Linear(basis(), penalty=Lasso(1.0))
    close(jp.lambda_grid(lasso, FRAME, T)[0], 2 * np.abs(DESIGN.T @ (T - T.mean())).max(), 1e-6)


def test_a_calibrated_fit_takes_frames():
    fit = jp.calibrate(jp.GaussianClassifier(basis=basis(True)), FRAME, LABELS)
    reference = discriminant_analysis.LinearDiscriminantAnalysis("lsqr").fit(REDUCED, LABELS)
    values = reference.decision_function(REDUCED)
    close(fit.base.decision_function(POLARS[:, ::-1]), values)
    close(np.corrcoef(fit.decision_function(POLARS[:, ::-1]), values)[0, 1], 1)


def test_encoded_rows_pass_through_transformations(fit):
    x = fit.encode(FRAME)
    slopes = jax.jit(jax.grad(lambda x: fit.predict(x).sum()))(x)
    close(slopes[:, 0], fit.coef[0] + 2 * fit.coef[1] * FRAME.age.to_numpy())
    assert_array_equal(slopes[:, [1, 3]], 0)
    lanes = jnp.stack([x, x.at[0, 3].set(4)])
    fits = jax.vmap(lambda x: jp.fit(fit.placed_model, x, T))(lanes)
    close(fits.coef[0], fit.coef)
    assert fits.status.tolist() == [jp.Status.CONVERGED, jp.Status.INVALID_INPUT]
    assert np.isnan(jax.jit(fit.predict)(lanes[1])).tolist() == [True] + [False] * (N - 1)


def test_a_model_of_columns_has_a_gradient():
    model = jp.replace(MODEL, {"basis.age": Standardize(0.0, 2.0)})
    gradient = jax.grad(lambda m: jp.fit(m, FRAME, T).coef[0])(model)

    def coef(scale):
        design = np.c_[DESIGN[:, 0] / scale, DESIGN[:, 2:]]
        return linear_model.Ridge(0.5).fit(design, T).coef_[0]

    close(gradient.basis.parts[0].scale, (coef(2 + 1e-5) - coef(2 - 1e-5)) / 2e-5, 1e-7)


def test_float32_takes_levels_that_it_could_not_take_as_measurements(fit):
    with jax.enable_x64(False):
        narrow = jp.fit(MODEL, FRAME.assign(rooms=ROOMS + 10**7), T)
    assert narrow.coef.dtype == np.float32
    close(narrow.coef, fit.coef, 1e-4)


def with_city(value):
    return [*CITY[:4].tolist(), value, *CITY[5:].tolist()]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (FRAME.assign(city=with_city("Rome")), r"'city' holds 'Rome' in row 4.*\['Lima', 'Oslo'"),
        (POLARS.with_columns(rooms=4), "'rooms' holds 4 in row 0"),
        (FRAME.assign(city=with_city(None)), "'city' has a missing value in row 4"),
        (FRAME.assign(city=pd.Categorical(with_city(None))), "'city' has a missing value in row 4"),
        (POLARS.with_columns(city=pl.Series(with_city(None))), "'city' has a missing value in row"),
        (FRAME.assign(rooms=np.nan), "'rooms' has a missing value in row 0"),
        (FRAME.assign(size=np.nan), "'size' holds nan in row 0"),
        (FRAME.drop(columns="city"), r"lacks the columns \['city'\]"),
        (FRAME.to_numpy()[:, :3], r"must have shape \(N, 4\)"),
    ],
)
def test_bad_rows_are_refused_by_name(fit, x, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(x)
    with pytest.raises(ValueError, match=message):
        jp.fit(fit.placed_model, x, T)


@pytest.mark.parametrize(
    ("basis", "x", "message"),
    [
        (None, FRAME, "'city' holds String values.*OneHot"),
        (Columns({"rooms": OneHot()}), FRAME, "'city' holds String values.*OneHot"),
        (Columns({"town": OneHot()}), FRAME, "'town', which is not among the columns"),
        (Columns({7: OneHot()}), FRAME, "position 7, but x has 4"),
        (Columns({"city": OneHot()}), FRAME.to_numpy(), "x has no column names"),
        (Columns({"city": OneHot(), ("city", "age"): None}), FRAME, "also takes it as a number"),
        ((Standardize(), OneHot()), ROOMS, "follows another basis"),
        (OneHot(), np.arange(200), "look like identifiers"),
    ],
)
def test_a_basis_that_does_not_suit_the_columns_is_refused(basis, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jp.fit(jp.Linear(basis), x, np.ones(len(x)))


def test_traced_levels_must_be_listed():
    with pytest.raises(ValueError, match=r"is traced.*OneHot\(levels=\)"):
        jax.jit(lambda x: jp.fit(jp.Linear(OneHot()), x, T))(ROOMS)
