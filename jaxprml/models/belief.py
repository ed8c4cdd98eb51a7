"""What `jp.posterior` returns."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from jaxprml.arrays import compiled, map_in_chunks, map_leaves, ratio
from jaxprml.bases import Standardize, stages
from jaxprml.distributions import Normal, StudentT
from jaxprml.inputs import Names, readable
from jaxprml.likelihoods.base import Noise
from jaxprml.models.classifier import ClassifierFit
from jaxprml.models.densities import read_parameters
from jaxprml.models.evidence import IMPROPER, Joint, require_evidence
from jaxprml.models.frame import with_intercept
from jaxprml.models.linear_fit import LinearClassifierFit, LinearFit
from jaxprml.models.reading import Schema
from jaxprml.models.summary import Summary
from jaxprml.pytree import static
from jaxprml.sizes import require_room
from jaxprml.solvers.quadratic import Quadratic
from jaxprml.solvers.spread import Spread
from jaxprml.status import nan_unless


class Posterior(LinearFit):
    """A Gaussian belief about the coefficients, or Student's t if the noise was integrated out.

    `coef` and `intercept` are its centre. What the rows and the prior leave undetermined has
    infinite variance, and is held at its value of least norm in samples.

    >>> belief = jp.posterior(jp.Linear(), [0, 1, 2, 3], [0.1, 0.9, 2.1, 2.9])
    >>> belief.summary()
               estimate  std_error  statistic   p_value    lower   upper
    intercept      0.06     0.1058     0.5669    0.6279  -0.3953  0.5153
    x0             0.96    0.05657      16.97  0.003454   0.7166   1.203
    """

    joint: Joint
    #: That of all targets if `shared`, and otherwise one for each, stacked last.
    spread: Spread
    shared: bool = static()
    target_names: Names = static(default=None, kw_only=True)

    @property
    def schema(self) -> Schema:
        """What rows must be like to be added to this posterior."""
        shape = () if self.placed_model.classes else self.intercept.shape[self.status.ndim :]
        names = self.input_names, self.target_names
        return Schema(*names, self.num_inputs, shape, self.objective.dtype)

    @property
    def dof(self) -> Float[Array, "*batch K"] | None:
        """Student's degrees of freedom: the rows less the unpenalised coefficients. Or `None`."""
        return self._map(_dof) if self.placed_model.likelihood.has_unknown_noise else None

    @property
    def effective_dof(self) -> Float[Array, "*batch K"]:
        """The number of coefficients that the rows determine, PRML 3.91. An intercept counts 1."""
        return self._map(_effective_dof)  # type: ignore[no-any-return]

    @property
    def log_evidence(self) -> Float[Array, "*batch"]:
        """ln p(t | x) of all rows so far, summed over the targets: PRML 3.86."""
        require_evidence(self.placed_model.likelihood)
        value, proper = self._map(_log_evidence)
        if (known := readable(proper | ~self.ok)) is not None and not known.all():
            raise ValueError(IMPROPER)
        return value  # type: ignore[no-any-return]

    @property
    def covariance(self) -> Float[Array, "*batch K P P"]:
        """The (P, P) covariance of the intercept, if any, and `coef`: PRML 3.54.

        With unknown noise it is Student's scale matrix, the classical s² (ΦᵀΦ)⁻¹. It is (K, P, P)
        for K targets, and (P, K, P, K) for the K coupled outputs of `Categorical`.
        """
        outputs = self.placed_model.likelihood.outputs
        size = math.prod(self.coordinates.shape[self.status.ndim :][: 1 + len(outputs)])
        what, remedy = f"The covariance of {size:,} coefficients", "Use summary() or sample()."
        require_room(what, size * self.coordinates.nbytes, remedy)
        return self._map(_covariance)  # type: ignore[no-any-return]

    def log_prob(self, coef: Any, intercept: Any = 0.0) -> Float[Array, "*batch"]:
        """The log-density at these coefficients, summed over the targets."""
        coef, intercept = read_parameters(coef, intercept, self.objective.dtype)
        if coef.shape != (expected := self.coef.shape[self.status.ndim :]):
            raise ValueError(f"coef must have shape {expected}, not {coef.shape}.")
        return self._map(_log_prob, coef, intercept)  # type: ignore[no-any-return]

    def sample(self, key: Array, n: int) -> LinearFit:
        """A batch of n fits, each with coefficients, and any unknown noise, drawn from this."""
        if operator.index(n) < 1:
            raise ValueError(f"n must be at least 1, not {n}.")
        count, fit = math.prod(self.status.shape), self.updated(spread=None, joint=None)
        size = sum(map(jnp.size, jax.tree.leaves(fit))) * self.objective.dtype.itemsize
        require_room(f"{n:,} draws", int(n) * size, "Draw fewer at a time.")
        keys = jax.random.split(key, count * n).reshape(*self.status.shape, n, *key.shape)
        draws: LinearFit = _sample(self.updated(input_names=None), keys)
        return draws.updated(input_names=self.input_names)

    def summary(self, level: Any = 0.95, *, original_units: bool = False) -> Summary:
        """A table of estimates, standard errors, tests against 0 and central intervals.

        `original_units` undoes a `Standardize` that is the last stage of the basis.
        """
        model = self.placed_model
        if original_units and not isinstance((None, *stages(model.basis))[-1], Standardize):
            raise ValueError("original_units needs a basis whose last stage is Standardize.")
        if original_units and not model.intercept:
            raise ValueError("original_units needs an intercept, to take up the means.")
        marginals = self._map(_in_original_units if original_units else _marginals)
        names = ("intercept",) * bool(model.intercept) + self.feature_names
        return Summary.of(names, marginals, level, model.classes or self.target_names)

    def distribution(self, x: Float[Array, "N D"]) -> Any:
        """PRML 3.58: the likelihood, averaged over the coefficients."""
        model, frame = self.placed_model, self.frame
        features = frame.features(model.basis, x)
        rows = frame.design(features, model.intercept).matrix()
        center = None if frame.center is None else -jnp.abs(frame.center)
        sizes = frame.updated(center=center).design(jnp.abs(features), model.intercept).matrix()
        cost = 8 * self.coordinates.size * self.coordinates[0].size * x.dtype.itemsize

        def variances(spread: Spread) -> Array:
            each = map_in_chunks(lambda row: spread.variances(row[None])[0], rows, cost)
            return _infinite_unless(spread.determines(rows, sizes), each)

        variance = self._scaled(self._by_target(variances))
        noise = Noise(self.noise_variance, self.dof)
        return model.likelihood.predictive(self.outputs(x), variance, noise)

    def mean(self, x: Float[Array, "N D"]) -> Array:
        return self.distribution(x).mean  # type: ignore[no-any-return]

    def with_noise(self) -> Self:
        """With an unknown noise at the value that scales the posterior: energy per dof."""
        if not self.placed_model.likelihood.has_unknown_noise:
            return self
        dof = _dof(self)
        return self.updated(
            noise_variance=jnp.where(dof > 0, ratio(2 * self.joint.energy, dof), jnp.inf)
        )

    def precisions(self) -> Quadratic:
        """This belief as a term of an objective, for each target."""
        precision: Quadratic = self._by_target(lambda spread: spread.precision)
        return precision.updated(mean=self.coordinates.reshape(precision.mean.shape))

    def _by_target(self, function: Callable[[Spread], Any]) -> Any:
        """`function(spread)` for each target, stacked last."""
        if not self.shared:
            return jax.vmap(function, -1, -1)(self.spread)
        targets = self.joint.energy.shape
        return map_leaves(
            lambda a: jnp.broadcast_to(a.reshape(a.shape + (1,) * len(targets)), a.shape + targets),
            function(self.spread),
        )

    def _scaled(self, variance: Array) -> Array:
        """A variance from the objective's curvature, in the units of an unknown noise."""
        if not self.placed_model.likelihood.has_unknown_noise:
            return variance
        noise = jnp.broadcast_to(self.noise_variance, variance.shape)  # type: ignore[arg-type]
        endless = jnp.isinf(variance) | (jnp.isinf(noise) & (variance != 0))
        finite = jnp.where(endless, 0, variance) * jnp.where(jnp.isinf(noise), 0, noise)
        return jnp.where(endless, jnp.copysign(jnp.inf, variance), finite)


class ClassifierPosterior(ClassifierFit, Posterior):
    """The posterior of a classifier. Its probabilities are moderated by its uncertainty."""

    def log_proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return self.distribution(x).log_proba  # type: ignore[no-any-return]


def _infinite_unless(determined: Array, variance: Array) -> Array:
    return jnp.where(determined.reshape(-1, *[1] * (variance.ndim - 1)), variance, jnp.inf)


def _dof(belief: Posterior) -> Array:
    return belief.joint.terms - belief._by_target(lambda spread: spread.rank)  # type: ignore[no-any-return]


def _effective_dof(belief: Posterior) -> Array:
    return belief._by_target(lambda spread: spread.effective_dof)  # type: ignore[no-any-return]


def _log_evidence(belief: Posterior) -> tuple[Array, Array]:
    log_det, rank, proper = belief._by_target(lambda s: (s.log_det, s.rank, s.proper))
    unknown = belief.placed_model.likelihood.has_unknown_noise
    proper = jnp.all(proper & belief.joint.proper)
    return nan_unless(proper, jnp.sum(belief.joint.log_evidence(log_det, rank, unknown))), proper


def _log_prob(belief: Posterior, coef: Array, intercept: Array) -> Array:
    model = belief.placed_model
    u = belief.frame.from_raw(model.basis, with_intercept(model, coef, intercept))
    log_det, rank = belief._by_target(lambda spread: (spread.log_det, spread.rank))
    if belief.joint.energy.ndim:
        energy = jax.vmap(Quadratic.value, -1)(belief.precisions(), u)
    else:
        energy = belief.precisions().value(u.ravel())
    if not model.likelihood.has_unknown_noise:
        return jnp.sum(log_det / 2 - rank / 2 * math.log(2 * math.pi) - energy)
    # PRML 2.162.
    dof, least = _dof(belief), belief.joint.energy
    peak = gammaln((dof + rank) / 2) - gammaln(dof / 2) - rank / 2 * jnp.log(2 * math.pi * least)
    return jnp.sum(peak + log_det / 2 - (dof + rank) / 2 * jnp.log1p(energy / least))


def _reader(belief: Posterior, original_units: bool = False) -> Callable[[Array], Array]:
    """The linear map from the coordinates to the intercept and the coefficients."""
    model, frame = belief.placed_model, belief.frame

    def read(u: Array) -> Array:
        raw = frame.to_raw(model.basis, frame.balanced(model, u))
        return stages(model.basis)[-1].raw_coefficients(raw) if original_units else raw  # type: ignore[attr-defined]

    return read


def _whitened_coefficients(
    belief: Posterior, reduce: Callable[[Array], Array], original_units: bool = False
) -> Any:
    """spread -> whether each coefficient is determined, and `reduce` of its row of the root."""
    outputs, read = belief.placed_model.likelihood.outputs, _reader(belief, original_units)
    table = jnp.zeros_like(belief.coordinates, shape=(len(belief.coordinates), *outputs))
    pull_back = jax.linear_transpose(read, table)

    def rows(spread: Spread) -> tuple[Array, Array]:
        def row(j: Array) -> tuple[Array, Array]:
            (functional,) = pull_back(table.ravel().at[j].set(1).reshape(table.shape))
            by_output = functional.reshape(len(table), -1).T
            determined = spread.determines(by_output, jnp.abs(by_output)).all()
            return determined, reduce(spread.whiten(functional.reshape(1, -1))[0])

        return map_in_chunks(row, jnp.arange(table.size), 8 * table.nbytes)

    return rows


def _covariance(belief: Posterior) -> Array:
    def covariance(spread: Spread) -> Array:
        determined, root = _whitened_coefficients(belief, lambda row: row)(spread)
        return jnp.where(jnp.diag(~determined), jnp.inf, root @ root.T)

    matrix = belief._scaled(belief._by_target(covariance))
    if belief.placed_model.likelihood.outputs:
        return matrix.reshape(2 * belief.coordinates.shape)
    return jnp.moveaxis(matrix, -1, 0) if matrix.ndim == 3 else matrix


def _marginals(belief: Posterior, original_units: bool = False) -> Normal | StudentT:
    """The distribution of each coefficient."""
    rows = _whitened_coefficients(belief, lambda row: row @ row, original_units)
    variance = belief._by_target(lambda spread: _infinite_unless(*rows(spread)))
    mean = _reader(belief, original_units)(belief.coordinates)
    if belief.frame.offset is not None:
        mean = mean.at[0].add(belief.frame.offset)
    scale, zero = jnp.sqrt(belief._scaled(variance)).reshape(mean.shape), jnp.zeros_like(mean)
    if belief.dof is None:
        return Normal(mean, scale, zero, target_axes=mean.ndim)
    return StudentT(mean, scale, zero, belief.dof[None], target_axes=mean.ndim)


def _in_original_units(belief: Posterior) -> Normal | StudentT:
    return _marginals(belief, original_units=True)


@compiled
def _sample(belief: Posterior, keys: Array) -> LinearFit:
    if belief.status.ndim:
        return jax.vmap(_sample)(belief, keys)
    return jax.vmap(lambda key: _draw(belief, key))(keys)


def _draw(belief: Posterior, key: Array) -> LinearFit:
    model, mode, energy = belief.placed_model, belief.coordinates, belief.joint.energy
    coef_key, noise_key = jax.random.split(key)

    def deviation(spread: Spread, key: Array) -> tuple[Array, Array]:
        whitened, colour = jax.vjp(spread.whiten, jnp.zeros_like(spread.precision.mean)[None])
        step = colour(jax.random.normal(key, whitened.shape, mode.dtype))[0][0]
        return step, spread.precision.value(spread.precision.mean + step)

    if energy.ndim:
        axes = (None if belief.shared else -1), 0
        keys = jax.random.split(coef_key, len(energy))
        step, rise = jax.vmap(deviation, axes, -1)(belief.spread, keys)
    else:
        step, rise = deviation(belief.spread, coef_key)
    noise = belief.noise_variance
    if model.likelihood.has_unknown_noise:
        noise = energy / jax.random.gamma(noise_key, _dof(belief) / 2, dtype=mode.dtype)
        step, rise = step * jnp.sqrt(noise)[None], rise * noise
    kind = LinearClassifierFit if isinstance(belief, ClassifierFit) else LinearFit
    fit = kind(**{field.name: getattr(belief, field.name) for field in dataclasses.fields(kind)})
    fit = fit.at(mode + step.reshape(mode.shape))
    return fit.updated(noise_variance=noise, objective=fit.objective + jnp.sum(rise))
