"""The coordinates that a linear model is solved and evaluated in.

Features are centred, and a final `Polynomial` sees its inputs mapped to about [-1, 1]. Neither
changes the model, but each saves digits: NIST's Filip goes from 7 to 14. A frame is a constant
to autodiff, since any frame gives the same answer.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon, ratio
from jaxprml.bases import Basis, BasisLike, Columns, Polynomial, Standardize, chain_features, stages
from jaxprml.devices import mesh_of, row_of
from jaxprml.pytree import Record
from jaxprml.solvers.design import Design

_SAMPLE_ROWS = 256


class Tail(NamedTuple):
    """A basis that ends in a polynomial, whose monomials may then be standardised."""

    before: tuple[Basis, ...]
    polynomial: Polynomial
    standardize: Standardize | None

    @classmethod
    def of(cls, basis: BasisLike) -> "Tail | None":
        match stages(basis):
            case (*before, Polynomial() as polynomial) if polynomial.degree > 1:
                return cls(tuple(before), polynomial, None)
            case (*before, Polynomial() as polynomial, Standardize() as last):
                return cls(tuple(before), polynomial, last) if polynomial.degree > 1 else None
        return None


class Extent(NamedTuple):
    """Where the inputs of a final polynomial lie."""

    mean: Float[Array, " D"]
    spread: Float[Array, " D"]

    @classmethod
    def of(cls, basis: BasisLike, x: Array, weights: Array) -> "Extent | None":
        """The mean of the inputs and their mean distance from it, if `basis` has a `Tail`."""
        if not (tail := Tail.of(basis)):
            return None
        z, weights = lax.stop_gradient((chain_features(tail.before, x), weights))
        share = ratio(weights, jnp.sum(weights))
        mean = mean_row(z, share)
        return cls(mean, share @ jnp.abs(z - mean[None]))

    @property
    def rounding(self) -> Float[Array, " D"]:
        """The spread that an input may have and yet be constant."""
        least = float(jnp.finfo(self.mean.dtype).tiny) ** 0.5
        return 8 * epsilon(self.mean) * jnp.abs(self.mean) + least  # type: ignore[no-any-return]

    def mapping(self) -> tuple[Float[Array, " D"], Float[Array, " D"]]:
        """An origin with few bits, and a power of two: they map whole numbers without rounding."""
        exponent = jnp.frexp(2 * jnp.maximum(self.spread, self.rounding))[1]
        scale = jnp.ldexp(jnp.ones_like(self.mean), exponent)
        return jnp.round(32 * self.mean / scale) * scale / 32, scale


def lost_powers(basis: BasisLike, x: Array, weights: Array) -> Iterator[Bool[Array, ""]]:
    """For each polynomial, whether rounding hides its highest power of an input far from 0."""
    chain = stages(basis)
    for i, stage in enumerate(chain):
        if isinstance(stage, Columns):
            z = chain_features(chain[:i], x)
            for part, own in stage.groups(z.shape[1]):
                yield from lost_powers(part, z[:, np.array(own)], weights)
        elif isinstance(stage, Polynomial) and (extent := Extent.of(chain[: i + 1], x, weights)):
            least = (512 * epsilon(x)) ** (1 / stage.degree) * jnp.abs(extent.mean)
            yield jnp.any((extent.spread > extent.rounding) & (extent.spread < least))


def mean_row(values: Float[Array, "N M"], share: Float[Array, " N"]) -> Float[Array, " M"]:
    """share @ values, which is exact for a constant column."""
    reference = row_of(values, jnp.argmax(share))
    return reference + jnp.sum(share[:, None] * (values - reference[None]), axis=0)


class Frame(Record):
    """f = u[0] + (features((z - origin) / scale) - center) @ u[1:], for inputs z."""

    center: Float[Array, " M"] | None = None
    origin: Float[Array, " D"] | None = None
    scale: Float[Array, " D"] | None = None
    #: Added to f. It is infinite for a class that no row has, whose intercept is too.
    offset: Float[Array, "*K"] | None = None

    @classmethod
    def for_polynomial(cls, basis: BasisLike, extent: Extent, lam: Any) -> "Frame":
        """The map for the inputs of a final polynomial. `lam` is its weakest ridge, per row."""
        tail = Tail.of(basis)
        assert tail is not None
        _, polynomial, standardize = tail
        varies, (origin, scale) = extent.spread > extent.rounding, extent.mapping()
        origin, scale = jnp.where(varies, origin, extent.mean), jnp.where(varies, scale, 1)
        # The map moves ill-conditioning from the design to the penalty, so a strong penalty
        # is better off without it.
        raw_growth = jnp.max(jnp.abs(origin) + scale, initial=1)
        mapped_growth = jnp.max((1 + jnp.abs(origin)) / scale, initial=1)
        balance = polynomial.degree * jnp.log(raw_growth / mapped_growth)
        if standardize:
            balance = (1 - polynomial.degree) * jnp.log1p(jnp.max(jnp.abs(origin) / scale))
        strong = jnp.log(lax.stop_gradient(lam)) > balance
        return cls(None, jnp.where(strong, 0, origin), jnp.where(strong, 1, scale))

    def centred_on(self, features: Float[Array, "N M"], weights: Any, robust: bool) -> "Frame":
        """This frame with a centre. In a tall design a rough one does as well as the mean.

        A `robust` one ignores outliers, as a likelihood that is not quadratic may do itself.
        A wide design gets a mean all the same: only then do its rows span the intercept.
        """
        features, weights = lax.stop_gradient((features, weights))
        if robust and features.shape[1] <= len(features):
            center = _rough_median(features, weights)
        elif weights is None:
            sample = features[:: max(1, len(features) // max(_SAMPLE_ROWS, 2 * features.shape[1]))]
            center = jnp.mean(sample, axis=0)
        else:
            center = dot(weights / jnp.sum(weights), features)
        if self.origin is not None and self.scale is not None:
            # Mapped monomials are centred well enough, and subtracting would only round them.
            center = jnp.where(jnp.all((self.origin == 0) & (self.scale == 1)), center, 0)
        return self.updated(center=center)

    def features(self, basis: BasisLike, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        """The design matrix before centring."""
        if self.origin is None or self.scale is None or not (tail := Tail.of(basis)):
            return chain_features(basis, x)
        z = chain_features(tail.before, x)
        return tail.polynomial.features((z - self.origin[None]) / self.scale[None])

    def design(self, features: Float[Array, "N M"], intercept: Any) -> Design:
        """The solver's design."""
        return Design(features, self.center, bool(intercept))

    def monomials(self, basis: BasisLike) -> Float[Array, "P P"] | None:
        """The map to the coefficients of the basis, constant first, if the inputs are mapped."""
        if self.origin is None or self.scale is None or not (tail := Tail.of(basis)):
            return None
        matrix = tail.polynomial.change_of_variables(self.origin, self.scale)
        return tail.standardize.standard_coefficients(matrix) if tail.standardize else matrix

    def holds(self, basis: BasisLike) -> Bool[Array, ""]:
        """Whether the raw coefficients are within the range of the dtype."""
        matrix = self.monomials(basis)
        if matrix is None:
            return jnp.asarray(True)
        return jnp.isfinite(matrix).all() & (jnp.diagonal(matrix) > 0).all()  # type: ignore[no-any-return]

    def balanced(self, model: Any, u: Float[Array, "P *K"]) -> Float[Array, "P *K"]:
        """u, with the free intercepts of coupled outputs shifted to sum to zero."""
        if not model.likelihood.outputs or self.offset is None:
            return u
        present = jnp.isfinite(self.offset).astype(u.dtype)
        return u.at[0].add(-(self.to_raw(model.basis, u)[0] @ present) * present / jnp.sum(present))

    def to_raw(self, basis: BasisLike, u: Float[Array, "P *K"]) -> Float[Array, "P *K"]:
        """The intercept, if any, and then the coefficients that users see."""
        if self.center is not None:
            u = u.at[0].add(-dot(u[1:].T, self.center))
        matrix = self.monomials(basis)
        return u if matrix is None else matrix @ u

    def from_raw(self, basis: BasisLike, raw: Float[Array, "P *K"]) -> Float[Array, "P *K"]:
        """The inverse of `to_raw`."""
        matrix = self.monomials(basis)
        u = raw if matrix is None else solve_triangular(matrix, raw)
        return u if self.center is None else u.at[0].add(self.center @ u[1:])


def with_intercept(model: Any, coef: Array, intercept: Any) -> Float[Array, "P *K"]:
    """The intercept, if `model` has one, without its infinite part, and then `coef`."""
    if not model.intercept:
        return coef
    intercept = jnp.where(jnp.isinf(intercept), 0, intercept)
    return jnp.concatenate([jnp.full((1, *coef.shape[1:]), intercept, coef.dtype), coef])


def _rough_median(features: Float[Array, "N M"], weights: Array | None) -> Float[Array, " M"]:
    """Medians of three, three times over, of 27 rows: sorting every column would be slow."""
    places = (np.arange(27) + 0.5) / 27
    rows: Any = (places * len(features)).astype(int)
    if weights is not None and mesh_of(weights):  # A running sum would gather the weights.
        distance = jnp.abs(jnp.arange(len(weights))[None] - rows[:, None])
        rows = jnp.argmin(jnp.where(weights[None] > 0, distance, len(weights)), axis=1)
    elif weights is not None:
        running = jnp.cumsum(weights)
        rows = jnp.searchsorted(running, running[-1] * places.astype(running.dtype))
    values = row_of(features, rows)
    for _ in range(3):
        a, b, c = jnp.split(values, 3)
        values = jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))
    return values[0]
