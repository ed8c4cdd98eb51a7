"""Linear basis-function models, PRML chapter 3."""

import math
from collections.abc import Collection
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.arrays import with_fallback
from jaxprml.bases import (
    BasisLike,
    as_chain,
    chain_is_placed,
    chain_size,
    count_features,
    place_chain,
)
from jaxprml.inputs import Data, Inputs, read_table, readable, to_device
from jaxprml.labels import Classes
from jaxprml.likelihoods import Gaussian, Likelihood
from jaxprml.models import ridge
from jaxprml.models.base import Folds, Model, Then
from jaxprml.models.evidence import (
    IMPROPER,
    Joint,
    require_evidence,
    require_gaussian_prior,
    spread_of,
)
from jaxprml.models.fitting import require_model
from jaxprml.models.frame import with_intercept
from jaxprml.models.grid import suggest
from jaxprml.models.lam_path import fit_lam_path
from jaxprml.models.linear_fit import LinearFit
from jaxprml.models.setup import Setup
from jaxprml.models.stand_ins import stand_ins
from jaxprml.penalties import Penalty, Scaled
from jaxprml.pytree import static
from jaxprml.solvers import left_out
from jaxprml.solvers.moments import Parts
from jaxprml.solvers.problem import Limits, Problem, Solution
from jaxprml.status import nan_unless


class Linear(Model):
    """f = basis(x) @ coef + intercept, with a likelihood for t given f and a penalty on `coef`.

    Args:
        basis: from `jp.bases`, or a tuple of them applied left to right. `None` is x itself.
        likelihood: from `jp.likelihoods`.
        penalty: from `jp.penalties`. `None` gives maximum likelihood.
        intercept: `True` is unpenalised and `False` is none. `"penalized"` is PRML's w0, the
            first of M + 1 penalised coefficients.

    >>> model = jp.Linear(penalty=jp.penalties.Lasso(2.0))
    >>> x = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    >>> print(jp.fit(model, x, x @ [1, 0.1]).coef)
    [0.75 0.  ]
    """

    basis: BasisLike = None
    likelihood: Likelihood = Gaussian()
    penalty: Penalty | None = None
    intercept: bool | Literal["penalized"] = static(default=True)

    shards_rows = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "basis", as_chain(self.basis))
        if not isinstance(self.likelihood, Likelihood):
            raise TypeError(
                f"likelihood must be like jp.likelihoods.Gaussian(), not {self.likelihood!r}."
            )
        if not isinstance(self.penalty, Penalty | None):
            raise TypeError(
                f"penalty must be like jp.penalties.Ridge(1.0), or None, not {self.penalty!r}."
            )
        if self.intercept not in (True, False, "penalized"):
            raise ValueError(
                f"intercept must be True, False or 'penalized', not {self.intercept!r}."
            )
        if self.intercept != "penalized":
            object.__setattr__(self, "intercept", bool(self.intercept))

    @property
    def classes(self) -> Classes | None:
        """The likelihood's classes, if its targets are labels."""
        return getattr(self.likelihood, "classes", None)

    @property
    def is_placed(self) -> bool:
        """Whether the training rows change no feature."""
        return chain_is_placed(self.basis)

    @property
    def is_convex(self) -> Any:
        """Whether there is one optimum, so that a warm start is safe. It may be traced."""
        likelihood, penalty = self.likelihood, self.penalty
        return (likelihood.quadratic or likelihood.log_concave) and (not penalty or penalty.convex)

    def with_lam(self, lam: Array) -> Self:
        """The same model with another strength of its penalty."""
        assert self.penalty is not None
        return self.updated(penalty=self.penalty.updated(lam=lam))

    def output_shape(self, data: Data) -> tuple[int, ...]:
        """The shape of f for one row."""
        return self.likelihood.outputs or data.t.shape[1:]

    def with_classes(self, t: Any) -> Self:
        return self.updated(likelihood=self.likelihood.with_classes(t))

    def placed(self, data: Data) -> Self:
        return self.updated(basis=place_chain(self.basis, data.x, data.frequencies))

    def fit_arrays(self, data: Data, init: Any, limits: Limits) -> LinearFit:
        def plain(model: Linear, data: Data) -> LinearFit:
            setup = Setup.of(model, data)
            return setup.finish(setup.solve(init, limits))

        def from_spectrum(model: Linear, data: Data) -> LinearFit:
            return model.factored(data, None, often=False).fit(model, data)

        # A lam or a beta for each target would otherwise take a factorisation each.
        setup = Setup.of(self, data) if self.factors((), data) else None
        if setup is None or setup.has_one_hessian or setup.frame.origin is not None:
            return plain(self, data)
        failed = (lambda fit: ~fit.ok) if limits.careful else None
        return with_fallback(from_spectrum, plain, failed, self, data)  # type: ignore[no-any-return]

    def fit_leaving_out(self, data: Data, init: Any, limits: Limits) -> LinearFit:
        setup = Setup.of(self, data)
        solution = setup.solve(init, limits)
        shifts, resolved = setup.by_target(
            lambda problem, u: left_out.shifts(problem, u, limits.careful), solution.u
        )
        return setup.finish(solution).unless_unresolved(resolved).updated(shifts=shifts)

    def log_evidence(self, data: Data, init: Any, limits: Limits) -> tuple[Array, LinearFit]:
        require_gaussian_prior(self.penalty)
        require_evidence(self.likelihood)
        if self.penalty is None and self.count_columns(data) + (self.intercept == "penalized"):
            raise ValueError(IMPROPER)
        setup, unknown_noise = Setup.of(self, data), self.likelihood.has_unknown_noise

        def evidence(problem: Problem, solution: Solution) -> tuple[Array, Array]:
            joint = Joint.of_prior(problem).with_rows(problem, solution)
            spread = spread_of(problem, solution.u, limits.careful)
            value = joint.log_evidence(spread.log_det, spread.rank, unknown_noise)
            resolved = spread.resolved & spread.proper
            return nan_unless(joint.proper, value), resolved | ~joint.proper

        solution = setup.solve(init, limits)
        value, resolved = setup.by_target(evidence, solution)
        return value, setup.finish(solution).unless_unresolved(resolved)

    def check_prior(self) -> None:
        lam = readable(self.penalty.lam) if isinstance(self.penalty, Scaled) else None
        if lam is not None and not lam.all():
            raise ValueError(IMPROPER)

    def condensed(self, paths: Collection[str], data: Data) -> tuple[Self, Data]:
        moves_basis = any(path.startswith("basis") for path in paths)
        tall = len(data.x) > 2 * (self.count_columns(data) + 2)
        if moves_basis or not tall or type(self.likelihood) is not Gaussian:
            return self, data
        setup = Setup.of(self, data)
        return setup.model, setup.condensed()  # type: ignore[return-value]

    def stand_ins(self, paths: Collection[str], data: Data, parts: Parts) -> Data | None:
        same_loss = all(path == "likelihood.beta" or path.startswith("penalty") for path in paths)
        plain = self.basis is None and type(self.likelihood) is Gaussian
        return stand_ins(data, parts) if plain and same_loss else None

    def factors(self, paths: Collection[str], data: Data) -> bool:
        plain_rows = type(data) is Data and self.count_columns(data) > 0
        return ridge.applies(self) and ridge.PATHS.issuperset(paths) and plain_rows

    def factored(self, data: Data, test: Data | None, often: bool) -> ridge.FactoredRidge:
        return ridge.FactoredRidge.of(self, data, test, often)

    def suggestions(self, paths: Collection[str], data: Data) -> dict[str, Array]:
        return suggest(self, paths, data)

    def per_target(self, path: str, values: Float[Array, "... K"]) -> Array:
        if path == "penalty.lam" and isinstance(self.penalty, Scaled):
            return values if values.ndim > 1 else values[None]
        if path.startswith("likelihood."):
            return values
        raise ValueError(
            f"per_target takes penalty.lam and the likelihood's fields, not {path}, which all "
            "targets of a fit share. Choose that first, or fit each target on its own."
        )

    def row_losses(self, fit: LinearFit, x: Float[Array, "N D"], t: Array) -> Array:
        return self.likelihood.elementwise("loss", fit.outputs(x), t)

    def check_targets(self, inputs: Inputs) -> None:
        domain, t = self.likelihood.targets, readable(inputs.t.values)
        weights = 1 if inputs.weights is None else readable(inputs.weights.values)
        if t is None or weights is None:
            return
        if len(bad := np.argwhere((~domain.contains(t).T & (weights > 0)).T)):
            raise ValueError(
                f"t must be {domain.description} for a {type(self.likelihood).__name__} "
                f"likelihood, but row {bad[0][0]} holds {t[tuple(bad[0])]}."
            )

    def read_init(self, init: Any, data: Data) -> Float[Array, "P *K"]:
        coef, intercept = (init.coef, init.intercept) if isinstance(init, LinearFit) else (init, 0)
        coef = to_device(read_table("init", coef).values, data.x.dtype)
        expected = (chain_size(self.basis, data.x.shape[1]), *self.output_shape(data))
        if coef.shape != expected:
            raise ValueError(
                f"init must be a fit, or its coef, with coefficients of shape {expected}, but "
                f"they have shape {coef.shape}."
            )
        start = with_intercept(self, coef, intercept)
        # A failed fit is a cold start, so that one failure does not spread along a loop.
        return jnp.where(jnp.isfinite(start), start, 0)

    def footprint(self, data: Data) -> tuple[int, int]:
        rows, targets = len(data.x), math.prod(self.output_shape(data))
        columns = self.count_columns(data) + 1
        to_make = 3 * rows * columns + 8 * (rows + columns + min(rows, columns) ** 2) * targets
        return to_make * data.x.dtype.itemsize, (4 * columns * targets + 8) * data.x.dtype.itemsize

    @property
    def has_rescue(self) -> bool:
        if self.penalty is None or not self.penalty.has_kink:
            return True
        return self.penalty.piecewise_linear and self.likelihood.quadratic

    def has_fast_path(self, path: str) -> bool:
        return path == "penalty.lam" and isinstance(self.penalty, Scaled)

    def fit_path(
        self, path: str, values: Array, data: Data, folds: Folds, then: Then, careful: bool
    ) -> Any:
        return fit_lam_path(self, values, data, folds, then, careful)

    def count_columns(self, data: Data) -> int:
        """M, the number of basis functions. A design that could not fit in memory is refused."""
        columns = count_features(self.basis, data.x)
        if not (columns or self.intercept):
            raise ValueError("There is nothing to fit: no basis function, and intercept=False.")
        return columns


def require_linear(model: Any, subject: str) -> None:
    """Refuse what is not a `Linear` model."""
    require_model(model)
    if not isinstance(model, Linear):
        raise TypeError(f"{subject} takes a jp.Linear model, not a {type(model).__name__}.")
