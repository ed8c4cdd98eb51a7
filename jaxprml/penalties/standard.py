"""Ridge, lasso, and their mixture."""

import math
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import erfcx
from jaxtyping import Array, Float

from jaxprml.arrays import ratio
from jaxprml.penalties.base import Scaled
from jaxprml.penalties.lq import lq_log_normaliser, soft_threshold
from jaxprml.pytree import UNIT_INTERVAL, parameter


class Ridge(Scaled):
    """lam/2 * sum(w²), PRML 3.27: a Gaussian prior of precision `lam`.

    `lam` is a scalar, (M,) per basis function, or 2-D and broadcast against `coef`. With
    `groups=labels` it holds one value per group, in the sorted order of the labels.

    >>> print(jp.penalties.Ridge(2.0).value(jnp.array([3.0, -4.0])))
    25.0
    """

    quadratic = True

    def value(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        return jnp.sum(self.lam_for(coef.shape) / 2 * coef**2)

    def log_normaliser(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        return lq_log_normaliser(self.lam_for(coef.shape), 2.0, coef)


class Lasso(Scaled):
    """lam/2 * sum(|w|), PRML 3.29 with q = 1. `lam` has the shapes that `Ridge` takes.

    >>> print(jp.penalties.Lasso(2.0).value(jnp.array([3.0, -4.0])))
    7.0
    """

    piecewise_linear = separable = True

    def value(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        # Not abs, whose derivative at 0 is 1: the symmetric choice is 0.
        return jnp.sum(self.lam_for(coef.shape) / 2 * jnp.sign(coef) * coef)

    def prox(self, z: Float[Array, "M *K"], step: Any) -> Float[Array, "M *K"]:
        return soft_threshold(z, step * self.lam_for(z.shape) / 2)

    def log_normaliser(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        return lq_log_normaliser(self.lam_for(coef.shape), 1.0, coef)

    @property
    def convex(self) -> bool:
        return True


class ElasticNet(Scaled):
    """l1_ratio * Lasso(lam) + (1 - l1_ratio) * Ridge(lam). `lam` has `Ridge`'s shapes.

    >>> print(jp.penalties.ElasticNet(2.0, l1_ratio=0.5).value(jnp.array([3.0, -4.0])))
    16.0
    """

    l1_ratio: Any = parameter(UNIT_INTERVAL, default=0.5)

    separable = True

    def _parts(self, shape: tuple[int, ...]) -> tuple[Lasso, Ridge]:
        lam, share = self.lam_for(shape), self.l1_ratio
        return _LASSO.updated(lam=share * lam), _RIDGE.updated(lam=(1 - share) * lam)

    def value(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        lasso, ridge = self._parts(coef.shape)
        return lasso.value(coef) + ridge.value(coef)

    def prox(self, z: Float[Array, "M *K"], step: Any) -> Float[Array, "M *K"]:
        lasso, ridge = self._parts(z.shape)
        return lasso.prox(z, step) / (1 + step * ridge.lam)  # type: ignore[no-any-return]

    def conjugate(self, v: Float[Array, " M"]) -> Float[Array, " M"]:
        lasso, ridge = self._parts(v.shape)
        excess = lasso.prox(v, 1.0)
        return jnp.where(excess == 0, 0, excess**2 / (2 * ridge.lam))

    def log_normaliser(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        lasso, ridge = self._parts(coef.shape)
        a, b = (jnp.broadcast_to(lam, coef.shape) for lam in (lasso.lam / 2, ridge.lam))
        # The integral of exp(-a|w| - b w²/2). Its series in b/a² takes over as b goes to 0.
        series, flat = b < 1e-4 * a**2, a + b == 0
        root = jnp.sqrt(jnp.where(series | flat, 1, 2 * b))
        exact = 2 * math.sqrt(math.pi) / root * erfcx(a / root)
        y = ratio(b, a**2)
        limit = ratio(2, a) * (1 - y * (1 - 3 * y * (1 - 5 * y)))
        return jnp.sum(jnp.log(jnp.where(flat, 1, jnp.where(series, limit, exact))))

    @property
    def convex(self) -> bool:
        return True


_LASSO, _RIDGE = Lasso(1.0), Ridge(1.0)
