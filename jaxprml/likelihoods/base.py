"""What a likelihood is."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.likelihoods.marginal import Marginal
from jaxprml.pytree import REAL, Domain, Module

# What a class claims about its own `log_prob`, and so cannot hand down to another.
_TIED_TO_LOG_PROB = (
    *("quadratic", "log_concave", "log_kernel", "log_normaliser", "variance", "cdf", "loss"),
    *("noise_variance", "has_unknown_noise"),
)


class Noise(NamedTuple):
    """A constant variance of t given f, and its degrees of freedom if it was integrated out."""

    variance: Array | None
    dof: Array | None = None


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
    #: The values that t may take, and whether its distribution is on whole numbers.
    targets: ClassVar[Domain] = REAL
    discrete: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._drop_claims(Likelihood, "log_prob", _TIED_TO_LOG_PROB)

    def log_prob(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        """ln p(t | f), element by element."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob(f, t).")

    def log_kernel(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        """`log_prob + log_normaliser()`. Solvers use it: a large constant would cost digits."""
        return self.log_prob(f, t)

    def log_normaliser(self) -> Any:
        """The constant that `log_kernel` leaves out."""
        return 0.0

    def mean(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        """The prediction for output f."""
        return f

    def variance(self, f: Float[Array, "..."]) -> Float[Array, "..."]:
        """The variance of t given f."""
        raise NotImplementedError(f"A predictive std needs {type(self).__name__}.variance(f).")

    def cdf(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        """The probability of a target up to t."""
        raise NotImplementedError(f"Intervals and samples need {type(self).__name__}.cdf(f, t).")

    def loss(self, f: Float[Array, "..."], t: Float[Array, "..."]) -> Float[Array, "..."]:
        """What criteria measure on held-out rows by default."""
        return -self.log_prob(f, t)

    def noise_variance(self, mean_misfit: Array) -> Array | None:
        """1 / the precision of the noise, if it has one, from the mean of slope²/curvature."""
        del mean_misfit
        return None

    def predictive(self, f: Float[Array, "N *K"], variance: Array | None, noise: Noise) -> Any:
        """The distribution of t at outputs f, which are Gaussian if they have a `variance`."""
        spread = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, f.shape), self)
        return Marginal(spread, f, variance, target_axes=f.ndim)

    @property
    def has_unknown_noise(self) -> bool:
        """Whether the objective is right only up to a factor, which is to be estimated."""
        return False

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of the f that goes with one target."""
        return ()

    def with_classes(self, t: Any) -> Self:
        """As `Model.with_classes`."""
        return self

    def infinite_intercept(self, t: Array, weights: Array) -> Array | None:
        """A free intercept's best value where that is infinite, and 0 elsewhere."""
        return None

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

        _, axes = self.by_target(() if self.outputs else arrays[0].shape[1:])
        if arrays[0].ndim == 1 or self.outputs:
            return column(self, *arrays)
        return jax.vmap(column, (axes, *[1] * len(arrays)), out_axes=1)(self, *arrays)
