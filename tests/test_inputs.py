"""The forms that data may come in."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from common import TARGETS, WEIGHTS, N, T, X, assert_close, ridge

import jaxprml as jp

NAMES = ("a", "b", "c", "d", "e")
WHOLE = np.round(4 * X).astype(int)
MIXED = np.c_[X[:, :3], WHOLE[:, 3], X[:, 4] > 0]
COLUMNS = dict(zip(NAMES, [*X.T[:3], WHOLE[:, 3], X[:, 4] > 0], strict=True))
both_libraries = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
FORMS = {
    "lists": (X.tolist(), X),
    "tuples": (tuple(map(tuple, X)), X),
    "jax": (jnp.asarray, X),
    "column-major": (np.asfortranarray(X), X),
    "reversed view": (X[::-1].copy()[::-1], X),
    "objects": (X.astype(object), X),
    "int8": (WHOLE.astype(np.int8), WHOLE),
    "uint8": ((WHOLE + 200).astype(np.uint8), WHOLE + 200),
    "bool": (X > 0.5, 1.0 * (X > 0.5)),
    "float32 beside float64": (X.astype(np.float32), X.astype(np.float32).astype(float)),
    "pandas": (pd.DataFrame(COLUMNS), MIXED),
    "nullable pandas": (pd.DataFrame(COLUMNS).convert_dtypes(), MIXED),
    "polars": (pl.DataFrame(COLUMNS), MIXED),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_x(form):
    given, meant = FORMS[form]
    given = given(meant) if callable(given) else given
    fit, (coef, intercept) = jp.fit(jp.Linear(), given, T), ridge(meant, T)
    assert fit.coef.dtype == np.float64
    assert_close(fit.coef, coef)
    assert_close(fit.predict(given), meant @ coef + intercept)


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, jnp.asarray])
def test_forms_of_t_and_weights(form):
    for t, weights in (T, WEIGHTS.astype(int)), (T > 2, WEIGHTS > 0), (WHOLE[:, 0] ** 2, WEIGHTS):
        fit = jp.fit(jp.Linear(), X, form(t), weights=form(weights))
        assert_close(fit.coef, ridge(X, 1.0 * t, 0, 1.0 * weights)[0])


@both_libraries
def test_a_series_is_one_column(library):
    x = X[:, 0]
    fit = jp.fit(jp.Linear(), library.Series(x), T)
    assert_close(np.append(fit.coef, fit.intercept), np.polyfit(x, T, 1))
    assert_close(fit.predict(x[:, None]), fit.predict(x))


@both_libraries
def test_a_named_series_names_its_features(library):
    frame = library.DataFrame({"size": X[:, 1], "age": X[:, 0], "city": ["a", "b"] * (N // 2)})
    fit = jp.fit(jp.Linear(), frame["age"], T)
    assert fit.feature_names == ("age",)
    assert_close(fit.predict(frame), fit.predict(X[:, 0]))
    assert jp.fit(jp.Linear(), library.Series(X[:, 0]), T).feature_names == ("x0",)
    by_city = jp.fit(jp.Linear(jp.bases.OneHot()), frame["city"], T)
    assert by_city.feature_names == ("city=a", "city=b")


@both_libraries
def test_a_frame_of_targets(library):
    fit = jp.fit(jp.Linear(), X, library.DataFrame(TARGETS))
    assert_close(fit.coef, np.transpose([ridge(X, t)[0] for t in TARGETS.T]))


@both_libraries
def test_frame_columns_are_matched_by_name(library):
    fit = jp.fit(jp.Linear(), library.DataFrame(COLUMNS), T)
    shuffled = library.DataFrame({"note": ["text"] * N} | dict(reversed(COLUMNS.items())))
    assert fit.feature_names == NAMES
    assert_close(fit.predict(shuffled), fit.predict(MIXED))
    with pytest.raises(ValueError, match=r"x lacks the columns \['b'\].*by name"):
        fit.predict(library.DataFrame({name: COLUMNS[name] for name in "acde"}))


def test_a_sweep_matches_held_out_columns_and_passes_names_on():
    frame = pd.DataFrame(COLUMNS)
    shuffled = frame[list(reversed(NAMES))]
    model, criterion = jp.Linear(penalty=jp.penalties.Ridge(1.0)), jp.criteria.HoldOut(shuffled, T)
    over = {"penalty.lam": pd.Series([0.0, 3.0])}
    result = jp.sweep(model, frame, T, over=over, criterion=criterion, keep_fits=True)
    coef, intercept = ridge(MIXED, T)
    assert_close(result.best_score, np.var(T - MIXED @ coef))
    for fit in result.best_fit, result.fits[0]:
        assert fit.feature_names == NAMES
        assert_close(fit.predict(shuffled), MIXED @ coef + intercept)


def test_a_call_does_not_see_later_changes_to_its_arrays():
    x, t = X.copy(), T.copy()
    fit = jp.fit(jp.Linear(), x, t)
    x[:], t[:] = 0, 0
    assert_close(fit.coef, ridge(X, T)[0])


def test_traced_integers_become_floats():
    coef = jax.jit(lambda x, t: jp.fit(jp.Linear(), x, t).coef)(WHOLE.astype(np.int32), T > 2)
    assert_close(coef, ridge(WHOLE, 1.0 * (T > 2))[0])


@both_libraries
@pytest.mark.parametrize("basis", [None, jp.bases.OneHot()])
def test_a_series_of_another_name_is_refused(library, basis):
    frame = library.DataFrame({"rooms": np.arange(N) % 2, "floors": np.arange(N) // 2 % 2})
    fit = jp.fit(jp.Linear(basis), frame["rooms"], T)
    with pytest.raises(ValueError, match="named 'floors', but the fit was given 'rooms'"):
        fit.predict(frame["floors"])
    assert_close(fit.predict(library.Series(frame["rooms"].to_numpy())), fit.predict(frame))


@pytest.mark.parametrize(
    "form",
    [
        lambda v: pd.Series(pd.arrays.SparseArray(v)),
        lambda v: pd.Series(pd.arrays.SparseArray(v.astype(float), fill_value=0.0)),
        lambda v: pl.Series(v).cast(pl.Int128),
    ],
)
def test_rare_types_of_column_are_numbers_and_labels(form):
    values = np.arange(N) % 2
    column = form(values)
    frame = column.to_frame(name="a")
    for model in jp.Linear(), jp.Linear(jp.bases.OneHot()):
        assert_close(jp.fit(model, frame, T).coef, jp.fit(model, values, T).coef)
    assert list(jp.fit(jp.GaussianClassifier(), T, column).classes) == [0, 1]


def test_a_column_of_nothing_but_nulls_is_missing():
    with pytest.raises(ValueError, match="x column 'b' holds nan in row 0"):
        jp.fit(jp.Linear(), pl.DataFrame({"a": X[:, 0], "b": [None] * N}), T)


def test_a_column_of_periods_is_not_numbers():
    with pytest.raises(TypeError, match="x column 'a' holds Period"):
        jp.fit(jp.Linear(), pd.DataFrame({"a": pd.period_range("2020", periods=N, freq="M")}), T)
