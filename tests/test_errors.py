"""Bad input gets an error that names the argument, the cause and the remedy."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from common import N, T, X

import jaxprml as jp
from jaxprml.likelihoods import Gaussian
from jaxprml.penalties import ElasticNet, Lasso, Lq, Ridge

HoldOut, KFold = jp.criteria.HoldOut, jp.criteria.KFold
MODEL = jp.Linear(penalty=Ridge(1.0))
NAMES = ["a", "b", "c", "d", "e"]
ONES = np.ones(N)


def spoilt(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def fit(model=MODEL, x=X, t=T, **options):
    return jp.fit(model, x, t, **options)


def sweep(over, **options):
    return jp.sweep(MODEL, X, T, over=over, **options)


def score(criterion, x=X):
    return jp.score(MODEL, x, T, criterion)


def refusals(*cases):
    return pytest.mark.parametrize(
        ("call", "error", "message"), cases, ids=[message for *_, message in cases]
    )


WITH_NAN = spoilt(X, (3, 2), np.nan)


@refusals(
    (lambda: fit(x=WITH_NAN), ValueError, "x column 2 holds nan in row 3.*Drop or fill"),
    (lambda: fit(x=WITH_NAN, strict=False), ValueError, "x column 2 holds nan"),
    (lambda: fit(x=pd.DataFrame(WITH_NAN, columns=NAMES)), ValueError, "x column 'c' holds nan"),
    (lambda: fit(x=pl.DataFrame(WITH_NAN, NAMES).fill_nan(None)), ValueError, "column 'c' holds"),
    (lambda: fit(x=np.ma.masked_invalid(WITH_NAN)), ValueError, "column 2 holds nan in row 3"),
    (lambda: fit(t=spoilt(T, 5, np.inf)), ValueError, "t holds inf in row 5.*Drop or fill"),
    (lambda: fit(t=[None, *T[1:]]), ValueError, "t holds nan in row 0"),
    (lambda: fit(x=pd.DataFrame({"city": ["a"] * N})), TypeError, "x column 'city'.*Encode"),
    (lambda: fit(x=pl.DataFrame({"town": ["a"] * N})), TypeError, "x column 'town'.*Encode"),
    (lambda: fit(x=pd.DataFrame({"day": pd.date_range("2020", periods=N)})), TypeError, "'day'"),
    (lambda: fit(t=["1.5"] * N), TypeError, "t holds text.*Encode"),
    (lambda: fit(x=X + 1j), TypeError, "x holds complex.*not real"),
    (lambda: fit(x=scipy.sparse.csr_array(X)), TypeError, "x is a sparse matrix.*toarray"),
    (lambda: fit(x=pl.DataFrame(X).lazy()), TypeError, "x is a lazy frame.*collect"),
    (lambda: fit(x=[[1, 2], [3]]), ValueError, "rows of x must all have the same length"),
    (lambda: fit(x=X[:, :, None]), ValueError, r"x must have shape \(N,\) or \(N, D\)"),
    (lambda: fit(x=X[:0], t=T[:0]), ValueError, "no rows"),
    (lambda: fit(x=X * 1e200), ValueError, "x column 0 reaches.*Rescale"),
    (lambda: fit(t=T[1:]), ValueError, r"t must have shape \(24,\).*\(23,\)"),
    (lambda: jax.jit(lambda t: fit(t=t))(T[None]), ValueError, r"t must have shape.*\(1, 24\)"),
    (lambda: fit(weights=ONES[1:]), ValueError, r"weights must have shape \(24,\)"),
    (lambda: fit(weights=spoilt(ONES, 2, -1)), ValueError, "weights are frequencies.*row 2"),
    (lambda: fit(weights=spoilt(ONES, 2, np.nan)), ValueError, "weights holds nan in row 2"),
    (lambda: fit(weights=0 * ONES), ValueError, "All weights are 0"),
    (lambda: fit().predict(X[0]), ValueError, r"x must have shape \(N, 5\).*x\[None, :\]"),
    (lambda: fit().predict(WITH_NAN), ValueError, "x column 2 holds nan in row 3"),
    (lambda: fit().predictive(X).interval(95), ValueError, "level must lie between 0 and 1"),
    (lambda: fit().predictive(X).log_prob(T[:, None]), ValueError, "t must have the shape"),
)
def test_bad_data(call, error, message):
    with pytest.raises(error, match=message):
        call()


@refusals(
    (lambda: Ridge(-1), ValueError, "lam must be finite and at least 0, but it is -1"),
    (lambda: Lasso(np.nan), ValueError, "lam must be finite"),
    (lambda: Lasso("1"), TypeError, "lam must be a real number"),
    (lambda: Lq(1, 0), ValueError, "q must be finite and positive"),
    (lambda: ElasticNet(1, 1.5), ValueError, "l1_ratio must be between 0 and 1"),
    (lambda: Gaussian(0), ValueError, "beta must be finite and positive"),
    (lambda: jp.Linear(penalty=0.1), TypeError, "penalty must be like.*Ridge"),
    (lambda: jp.Linear(penalty=Ridge), TypeError, "penalty must be like"),
    (lambda: jp.Linear(likelihood="gaussian"), TypeError, "likelihood must be like.*Gaussian"),
    (lambda: jp.Linear(Ridge(1.0)), TypeError, "basis"),
    (lambda: jp.Linear(intercept="yes"), ValueError, "intercept must be True, False or"),
    (lambda: fit(jp.Linear), TypeError, "model must be a model such as"),
    (lambda: fit(fit()), TypeError, "model must be.*placed_model"),
    (lambda: fit(jp.Linear(penalty=Ridge([1, 2]))), ValueError, r"lam has shape \(2,\).*sweep"),
    (lambda: fit(jp.Linear(penalty=Ridge(1, groups=[0, 1]))), ValueError, "groups has 2 labels"),
    (lambda: fit(jp.Linear(penalty=Ridge([1, 2], groups=NAMES))), ValueError, "each of 5 groups"),
    (lambda: fit(jp.Linear(likelihood=Gaussian(ONES))), ValueError, "Gaussian.*use weights"),
    (lambda: fit(jp.Linear(jp.bases.Polynomial(0), intercept=False)), ValueError, "nothing to fit"),
    (lambda: fit(jp.Linear(jp.bases.Polynomial(200))), ValueError, "smaller basis"),
    (lambda: fit(init=np.zeros(4)), ValueError, r"init must be.*\(5,\).*\(4,\)"),
    (lambda: fit(tol=-1), ValueError, "tol is relative"),
    (lambda: fit(max_steps=2.5), ValueError, "max_steps must be a whole number"),
    (lambda: jp.replace(MODEL, {"penalty.alpha": 1}), ValueError, "'penalty.alpha'.*penalty.lam"),
    (lambda: jp.replace(MODEL, {"penalty.lam": -1}), ValueError, "lam must be finite and at least"),
    (lambda: jp.log_likelihood(MODEL, X[0], 0, X, T), ValueError, "beta is None.*noise_precision"),
    (lambda: jp.log_prior(MODEL, X[0], 0), ValueError, "needs a known noise precision"),
)
def test_bad_models_and_options(call, error, message):
    with pytest.raises(error, match=message):
        call()


@refusals(
    (lambda: KFold(1), ValueError, "k of at least 2"),
    (lambda: KFold(groups=ONES, folds=ONES), ValueError, "either groups or folds"),
    (lambda: score(5), TypeError, "criterion must be like.*KFold"),
    (lambda: score(KFold(25)), ValueError, "25 folds of 24 rows.*Lower k"),
    (lambda: score(KFold(groups=T > 2)), ValueError, "5 folds of 2 groups.*Lower k"),
    (lambda: score(KFold(groups=spoilt(T, 0, np.nan))), ValueError, "groups has missing labels"),
    (lambda: score(KFold(folds=[0, 1])), ValueError, r"folds must have shape \(24,\)"),
    (lambda: score(KFold(folds=ONES)), ValueError, "at least two different ids"),
    (lambda: score(KFold(folds=(X.T, X.T))), ValueError, "train weights in folds must be"),
    (lambda: score(HoldOut(X[:, :2], T)), ValueError, "HoldOut x has shape.*same columns"),
    (lambda: score(HoldOut(X, T[:, None])), ValueError, "HoldOut t has shape"),
    (lambda: score(HoldOut(WITH_NAN, T)), ValueError, "HoldOut x column 2 holds nan"),
    (lambda: score(HoldOut(X, T), WITH_NAN), ValueError, "^x column 2 holds nan"),
    (lambda: score(HoldOut(X, T, lambda fit, x, t: t.mean())), ValueError, "per row.*the mean"),
    (lambda: sweep(["penalty.lam"]), TypeError, "over must map paths to values"),
    (lambda: sweep({"lam": [1]}), ValueError, "'lam' is not a path.*penalty.lam"),
    (lambda: sweep({"penalty.lam": 1.0}), TypeError, "must be a sequence of values"),
    (lambda: sweep({"penalty.lam": []}), ValueError, "is empty"),
    (lambda: sweep({"penalty.lam": [1, -2]}), ValueError, "penalty.lam must be.*-2"),
    (lambda: jp.lambda_grid(jp.Linear(), X, T), ValueError, "needs a penalty.*Lasso"),
    (lambda: jp.lambda_grid(MODEL, X, T, 0), ValueError, "num must be a whole number"),
    (lambda: jp.lambda_grid(MODEL, WITH_NAN, T), ValueError, "x column 2 holds nan"),
)
def test_bad_selection(call, error, message):
    with pytest.raises(error, match=message):
        call()
