"""Model x dtype x transformation, under strict dtype and rank promotion.

Every result is held to finite differences of the plain float64 call.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import T_NEW, WEIGHTS, X_NEW, T, X, assert_close, difference

import jaxprml as jp
from jaxprml import bases
from jaxprml.penalties import Lq, Ridge

MODELS = {
    "ridge": lambda lam: jp.Linear(bases.Standardize(), penalty=Ridge(lam)),
    "lq": lambda lam: jp.Linear(penalty=Lq(lam, 0.8)),
}
LAMS = np.array([4.0, 15.0])


def each(function):
    return lambda lams: jnp.stack([function(lam) for lam in lams])


def forward(function):
    return lambda lam: jax.jvp(function, (lam,), (jnp.ones_like(lam),))[1]


def grad_of_vmap(function):
    return jax.grad(lambda lams: jnp.sum(jax.vmap(function)(lams)))


#: The order of derivative that each one yields, and how it is applied to an array of `lam`.
TRANSFORMATIONS = {
    "jit": (0, lambda f: each(jax.jit(f))),
    "vmap": (0, jax.vmap),
    "forward": (1, lambda f: each(jax.jit(forward(f)))),
    "reverse": (1, lambda f: each(jax.grad(f))),
    "vmap of hessian": (2, lambda f: jax.jit(jax.vmap(jax.hessian(f)))),
    "grad of vmap of grad": (2, lambda f: jax.jit(grad_of_vmap(jax.grad(f)))),
}


def error(name, dtype, lam):
    x, t, weights, x_new, t_new = (a.astype(dtype) for a in (X, T, WEIGHTS, X_NEW, T_NEW))
    fit = jp.fit(MODELS[name](lam), x, t, weights=weights)
    return jnp.mean((fit.predict(x_new) - t_new) ** 2)


@functools.cache
def reference(name, order):
    function = functools.partial(error, name, np.float64)
    for _ in range(order):
        function = functools.partial(difference, function, step=1e-2)
    return np.array([function(lam) for lam in LAMS])


#: Compiling is slow, so beyond jit and reverse mode the models take opposite precisions.
MATRIX = [
    *itertools.product(MODELS, [np.float64, np.float32], ["jit", "reverse"]),
    ("ridge", np.float64, "forward"),
    ("ridge", np.float32, "vmap"),
    ("lq", np.float64, "vmap"),
    ("lq", np.float32, "forward"),
    ("ridge", np.float64, "grad of vmap of grad"),
    ("ridge", np.float32, "vmap of hessian"),
    ("lq", np.float64, "vmap of hessian"),
    ("lq", np.float32, "grad of vmap of grad"),
]


@pytest.mark.parametrize(("name", "dtype", "transformation"), MATRIX)
def test_matrix(name, dtype, transformation):
    order, transform = TRANSFORMATIONS[transformation]
    with (
        jax.enable_x64(dtype == np.float64),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        found = transform(functools.partial(error, name, dtype))(jnp.asarray(LAMS, dtype))
    assert found.dtype == dtype
    assert_close(found, reference(name, order), 1e-7 if dtype == np.float64 else 1e-4)
