"""A Gaussian likelihood with one `lam` for each target, where a spectrum answers everything."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, map_in_chunks, map_leaves
from jaxprml.distributions import normal_log_density
from jaxprml.inputs import Data
from jaxprml.likelihoods import Gaussian
from jaxprml.models.base import Factored, Scores
from jaxprml.models.evidence import Joint
from jaxprml.models.grid import SUGGESTIONS
from jaxprml.models.linear_fit import LinearFit
from jaxprml.models.setup import Setup
from jaxprml.penalties import Ridge
from jaxprml.pytree import in_domain, static
from jaxprml.solvers.design import Design
from jaxprml.solvers.problem import Solution
from jaxprml.solvers.spectrum import Spectrum
from jaxprml.status import Status, first_status

if TYPE_CHECKING:
    from jaxprml.models.linear import Linear

PATHS = frozenset({"penalty.lam", "likelihood.beta"})
# Under the memory budget, this lets so many penalties run together as keep a block in cache.
_BYTES_PER_TARGET = 2**18


def applies(model: "Linear") -> bool:
    """Whether the model is ridge regression, with one `lam` for all basis functions."""
    if type(model.likelihood) is not Gaussian or type(model.penalty) is not Ridge:
        return False
    shape = jnp.shape(model.penalty.lam)
    return model.penalty.groups is None and (not shape or (len(shape) == 2 and shape[0] == 1))


class FactoredRidge(Factored):
    """The spectrum of some training rows, and the rows to be scored."""

    spectrum: Spectrum
    #: The total weight of the training rows, or NaN if they are not valid.
    count: Array
    #: The design of the rows to be scored, times the spectrum's axes if `rotated`.
    test: tuple[Design, Float[Array, "n K"], Float[Array, " n"]] | None
    rotated: bool = static()
    free: int = static()
    targets: tuple[int, ...] = static()

    @classmethod
    def of(cls, model: "Linear", data: Data, test: Data | None, often: bool) -> "FactoredRidge":
        """`often` pays for a pass over the test rows now, to save work at every later score."""
        setup, weights = Setup.of(model, data, raw=True), data.frequencies
        spectrum = Spectrum.of(setup.design, _columns(data.t), weights, setup.free)
        design, rotated = setup.design, test is not None or (often and spectrum.vectors is None)
        if test is not None:
            features = setup.frame.features(setup.model.basis, test.x)
            design = setup.frame.design(features, model.intercept)
        if rotated:
            design = Design(design.matrix() @ spectrum.axes)
        valid = setup.is_valid(suspect=jnp.asarray(False)) & setup.is_resolved()
        rows = design, _columns((test or data).t), (test or data).frequencies
        count = jnp.where(valid, jnp.sum(weights), jnp.nan)
        return cls(spectrum, count, rows, rotated, setup.free, data.t.shape[1:])

    def without_rows(self) -> Self:
        return self.updated(test=None)

    def _lam(self, model: Any) -> Float[Array, " K"]:
        """lam / beta, with one entry if all targets share it."""
        model.likelihood.by_target(self.targets)
        lam = model.penalty.lam_for((len(self.spectrum.axes) - self.free, *self.targets))
        lam = jnp.ravel(lam) / jnp.ravel(model.likelihood.precision)
        return jnp.where(in_domain(model) & (self.count > 0), lam, jnp.nan)

    def left_out_errors(self, models: Any) -> Scores:
        assert self.test is not None
        design, t, weights = self.test

        def errors(model: Any) -> Scores:
            return self.spectrum.left_out_errors(self._lam(model), design, t, weights, self.rotated)

        return map_in_chunks(errors, models, _BYTES_PER_TARGET * t.shape[1])

    def test_errors(self, models: Any) -> Scores:
        assert self.test is not None
        spectrum, (design, t, weights) = self.spectrum, self.test

        def errors(model: Any) -> Scores:
            lam = self._lam(model)
            f = spectrum.origin[:1] + design.features @ (spectrum.pull * spectrum.gains(lam))
            return weights @ (t - f) ** 2, spectrum.resolves(lam)

        return map_in_chunks(errors, models, 4 * t.nbytes)

    def suggestions(self, model: Any, paths: Collection[str]) -> dict[str, Array]:
        """Noise that is half the variance of t, and penalties across the eigenvalues."""
        values, beta, spectrum = {}, model.likelihood.precision, self.spectrum
        if "likelihood.beta" in paths:
            beta = 2 * self.count / (spectrum.total if jnp.ndim(beta) else jnp.mean(spectrum.total))
            values["likelihood.beta"] = jnp.broadcast_to(beta, (SUGGESTIONS, *beta.shape))
        if "penalty.lam" in paths:
            top, shape = spectrum.values[-1], jnp.shape(model.penalty.lam)
            bottom = jnp.maximum(spectrum.values[0] / 1e3, top * epsilon(top) ** 0.35)
            # This may go beyond what the spectrum resolves, which the search must then find out.
            bottom = jnp.minimum(bottom, spectrum.smallest_column)
            ratios = jnp.geomspace(100 * top, bottom, SUGGESTIONS, dtype=top.dtype)
            beta = jnp.full(
                shape, beta if shape[1:] == jnp.shape(beta) else jnp.mean(beta), top.dtype
            )
            values["penalty.lam"] = jnp.tensordot(ratios, beta, 0)
        return values

    def log_evidence(self, models: Any) -> Scores:
        spectrum, free, rows = self.spectrum, self.free, self.count

        def evidence(model: Any) -> Scores:
            lam, beta = self._lam(model), jnp.ravel(model.likelihood.precision).astype(rows.dtype)
            misfit, charge, resolved = spectrum.squares(lam)
            # In coordinates that give the coefficients a unit prior, only the intercept is left.
            constant = rows * normal_log_density(jnp.zeros_like(beta), beta)
            joint = Joint(constant, beta * (misfit + charge) / 2, rows, resolved)
            log_det = spectrum.log_det(lam) + (jnp.log(beta * spectrum.mass) if free else 0)
            value = joint.log_evidence(log_det, free, model.likelihood.has_unknown_noise)
            return value, resolved & (lam > 0)

        return map_in_chunks(evidence, models, 4 * spectrum.pull.nbytes)

    def fit(self, model: Any, data: Data) -> LinearFit:
        setup = Setup.of(model, data, raw=True)
        lam, beta = self._lam(model), jnp.ravel(model.likelihood.precision)
        misfit, _, resolved = self.spectrum.squares(lam)
        misfit *= beta.astype(misfit.dtype)
        solution = Solution(
            u=self.spectrum.solve(lam),
            status=first_status((resolved, Status.CONVERGED), otherwise=Status.ILL_CONDITIONED),
            steps=jnp.ones(len(misfit), jnp.int32),
            optimality=jnp.broadcast_to(self.spectrum.rounding(lam), misfit.shape),
            loss=setup.by_target(lambda problem, _: problem.least_loss()) + misfit / 2,
            misfit=misfit,
            rank=jnp.full(len(misfit), len(self.spectrum.axes), jnp.int32),
        )
        if self.spectrum.vectors is not None:  # Without a penalty, the rank is that of the rows.
            status = first_status((lam > 0, solution.status), otherwise=Status.ILL_CONDITIONED)
            solution = solution._replace(status=status)
        if setup.data.t.ndim == 1:
            solution = map_leaves(lambda a: a[..., 0], solution)
        return setup.finish(solution)


def _columns(t: Float[Array, "N *K"]) -> Float[Array, "N K"]:
    return t.reshape(len(t), -1)
