"""Data and independent references that several test files share.

Each new shape compiles a new program, so tests vary values and keep to these shapes.
"""

import jax
import numpy as np
from numpy.testing import assert_allclose

N, M, K = 24, 5, 3
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N, M)) + 0.5
TARGETS = X @ (_rng.normal(size=(M, K)) * [[2], [0], [1], [0], [3]]) + _rng.normal(size=(N, K)) + 2
T = X @ [2, 0, -1, 0, 0.5] + 0.5 * _rng.normal(size=N) + 2
X_NEW = _rng.normal(size=(N, M)) + 0.5
T_NEW = X_NEW @ [2, 0, -1, 0, 0.5] + 0.5 * _rng.normal(size=N) + 2
X_WIDE = _rng.normal(size=(20, 50))
T_WIDE = X_WIDE[:, :3] @ [3, -2, 1.5] + 0.3 * _rng.normal(size=20) + 1
X_CURVE = _rng.uniform(size=N)
T_CURVE = np.sin(2 * np.pi * X_CURVE) + 0.2 * _rng.normal(size=N)
WEIGHTS = np.tile([0.0, 1, 2, 5], N // 4)
#: The rows that `WEIGHTS` stands for.
REPEATED = np.repeat(np.arange(N), WEIGHTS.astype(int))


def assert_close(actual, expected, rtol=1e-9):
    """The same shape, no NaN, and errors small relative to the largest expected entry."""
    assert np.shape(actual) == np.shape(expected)
    atol = rtol * np.max(np.abs(expected), initial=0)
    assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


def difference(function, point, direction=1.0, step=1e-4):
    """The derivative along `direction`, by a central difference of fourth order."""

    def at(multiple):
        moved = jax.tree.map(lambda p, d: p + multiple * step * d, point, direction)
        return function(moved)

    def combine(a, b, c, d):
        return (8 * (np.asarray(c) - np.asarray(b)) - (np.asarray(d) - np.asarray(a))) / (12 * step)

    return jax.tree.map(combine, at(-2), at(-1), at(1), at(2))


def centered(x, t, weights=None):
    """x and t less their weighted means."""
    return x - np.average(x, 0, weights), t - np.average(t, 0, weights)


def ridge(x, t, lam=0.0, weights=None):
    """The coefficients of least norm and the free intercept, by NumPy's SVD."""
    root = np.sqrt(np.ones(len(x)) if weights is None else weights)
    xc, tc = centered(x, t, weights)
    design = np.vstack([root[:, None] * xc, np.diag(np.sqrt(lam * np.ones(x.shape[1])))])
    coef = np.linalg.lstsq(design, np.append(root * tc, np.zeros(x.shape[1])), rcond=1e-12)[0]
    return coef, np.average(t - x @ coef, weights=weights)


def derivative_checker(function):
    """A check of the scalar `function(**point)`: gradient and Hessian against differences.

    It moves one entry of the point at a time, relative to its size, and compiles only once.
    """
    value_and_gradient = jax.value_and_grad(lambda point: function(**point))
    evaluate = jax.jit(lambda point, move: jax.jvp(value_and_gradient, (point,), (move,)))

    def check(point, along=None, rtol=1e-6, step=1e-4):
        point = {name: np.asarray(value, float) for name, value in point.items()}
        rng, still = np.random.default_rng(0), jax.tree.map(np.zeros_like, point)
        for name in along or point:
            move = still | {name: point[name] * rng.uniform(-1, 1, point[name].shape)}
            (value, gradient), (slope, curvature) = jax.device_get(evaluate(point, move))
            expected_slope, expected_curvature = difference(
                lambda moved: evaluate(moved, still)[0], point, move, step
            )
            pairs = {"forward": (slope, expected_slope)}
            pairs["reverse"] = np.vdot(gradient[name], move[name]), expected_slope
            for other in along or point:
                scale = point[other]
                pairs[other] = curvature[other] * scale, expected_curvature[other] * scale
            for label, (found, expected) in pairs.items():
                atol = rtol * np.max(np.abs(expected)) + 1e-13 / step * (1 + abs(value))
                message = f"moving {name}: {label}"
                assert_allclose(found, expected, 0, atol, equal_nan=False, err_msg=message)

    return check
