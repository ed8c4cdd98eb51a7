"""Likelihoods: how a target t scatters around the model's output f."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.distributions import Normal, normal_log_density
from jaxprml.pytree import POSITIVE, Module, parameter

__all__ = ["Gaussian", "Likelihood"]


class Likelihood(Module):
    """A subclass declares its hyperparameters as fields and defines `log_prob`.

    Each field is a scalar, or has one value per target. Derivatives come from autodiff.

    >>> class Counts(jp.likelihoods.Likelihood):
    ...     log_concave = True
    ...     def log_prob(self, f, t):
    ...         return t * f - jnp.exp(f) - jax.scipy.special.gammaln(t + 1)
    ...     def mean(self, f):
    ...         return jnp.exp(f)
    >>> fit = jp.fit(jp.Linear(likelihood=Counts()), [0, 0, 1, 1], [1, 3, 7, 9])
    >>> print(np.round(fit.predict([0, 1]), 6))
    [2. 8.]
    """

    #: `log_prob` is a parabola in f whose curvature does not depend on t: one Newton step fits.
    quadratic: ClassVar[bool] = False
    #: `log_prob` is concave in f, so that a warm start cannot change the answer.
    log_concave: ClassVar[bool] = False

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        """ln p(t | f), element by element."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob(f, t).")

    def mean(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        """The prediction for output f."""
        return f

    def loss(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        """What criteria measure on held-out rows by default."""
        return -self.log_prob(f, t)

    def noise_variance(self, mean_misfit: Array) -> Array | None:
        """The variance of t given f, if it is constant, from the mean of slope²/curvature."""
        del mean_misfit
        return None

    def predictive(self, f: Float[Array, "N *K"], noise_variance: Array | None) -> Any:
        """The distribution of t at outputs f."""
        raise NotImplementedError(f"{type(self).__name__} defines no predictive distribution.")

    def require_known(self) -> None:
        """Refuse to act as a density if a parameter is still to be estimated."""

    def by_target(self, targets: tuple[int, ...]) -> tuple[Self, Any]:
        """This likelihood for targets of shape () or (K,), and its `vmap` axes over them."""
        for leaf in jax.tree.leaves(self):
            if jnp.shape(leaf) not in ((), targets):
                raise ValueError(
                    f"Each field of {type(self).__name__} must be a scalar, or have one value per "
                    f"column of t, but one has shape {jnp.shape(leaf)}. For rows, use weights."
                )
        return self, jax.tree.map(lambda leaf: 0 if jnp.ndim(leaf) else None, self)

    def elementwise(self, method: str, *arrays: Float[Array, "N *K"]) -> Float[Array, "N *K"]:
        """One of the methods above on every row and target."""

        def column(likelihood: Likelihood, *values: Array) -> Array:
            return jax.vmap(getattr(likelihood, method))(*values)  # type: ignore[no-any-return]

        _, axes = self.by_target(arrays[0].shape[1:])
        if arrays[0].ndim == 1:
            return column(self, *arrays)
        return jax.vmap(column, (axes, *[1] * len(arrays)), out_axes=1)(self, *arrays)


class Gaussian(Likelihood):
    """ln p(t | f) = ln N(t | f, 1/beta), PRML 1.60. `beta` is a scalar, or (K,) per target.

    With `beta=None` the noise is unknown: the objective uses beta = 1, and the fit's
    `noise_precision` is the maximum-likelihood estimate, PRML 1.63.

    >>> print(np.round(jp.likelihoods.Gaussian(4.0).log_prob(0.0, 0.5), 4))
    -0.7258
    """

    beta: Any = parameter(POSITIVE, default=None)

    quadratic = True
    log_concave = True

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return normal_log_density(t - f, 1.0 if self.beta is None else self.beta)

    def loss(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        return (t - f) ** 2

    def noise_variance(self, mean_misfit: Array) -> Array:
        return mean_misfit if self.beta is None else jnp.ones_like(mean_misfit) / self.beta

    def predictive(self, f: Float[Array, "N *K"], noise_variance: Array | None) -> Normal:
        assert noise_variance is not None
        noise = jnp.broadcast_to(noise_variance, f.shape)
        return Normal(f, jnp.sqrt(noise), noise, target_axes=f.ndim)

    def require_known(self) -> None:
        if self.beta is None:
            raise ValueError(
                "A log-density needs a known noise precision, but beta is None. Use "
                "likelihoods.Gaussian(beta), for example with a fit's noise_precision."
            )
