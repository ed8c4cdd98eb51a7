"""Linear basis-function models, PRML chapter 3."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml import solvers
from jaxprml.arrays import map_in_chunks
from jaxprml.bases import BasisLike, chain_size, stages
from jaxprml.inputs import Data, read_table, to_device
from jaxprml.likelihoods import Gaussian, Likelihood
from jaxprml.models.base import Folds, Model, Then
from jaxprml.models.linear_fit import LinearFit
from jaxprml.models.setup import Setup
from jaxprml.penalties import Penalty, Scaled
from jaxprml.pytree import static
from jaxprml.solvers import paths
from jaxprml.solvers.problem import Limits, Solution

MAX_DESIGN_ENTRIES = 2**33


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

    def __post_init__(self) -> None:
        chain = stages(self.basis)
        if isinstance(self.basis, list):
            object.__setattr__(self, "basis", chain)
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

    def fit_arrays(self, data: Data, init: Any, limits: Limits) -> LinearFit:
        setup = Setup.of(self, data)
        start = None if init is None else setup.frame.from_raw(setup.model.basis, init)
        solution = setup.by_target(lambda problem, u: solvers.solve(problem, u, limits), start)
        return setup.finish(solution)

    def row_losses(self, fit: LinearFit, x: Float[Array, "N D"], t: Array) -> Array:
        return self.likelihood.elementwise("loss", fit.outputs(x), t)

    def read_init(self, init: Any, data: Data) -> Float[Array, "P *K"]:
        dtype, targets = data.x.dtype, data.t.shape[1:]
        coef, intercept = (init.coef, init.intercept) if isinstance(init, LinearFit) else (init, 0)
        coef = to_device(read_table("init", coef).values, dtype)
        expected = (chain_size(self.basis, data.x.shape[1]), *targets)
        if coef.shape != expected:
            raise ValueError(
                f"init must be a fit, or its coef, with coefficients of shape {expected}, but "
                f"they have shape {coef.shape}."
            )
        if self.intercept:
            coef = jnp.concatenate([jnp.full((1, *targets), intercept, dtype), coef])
        # A failed fit is a cold start, so that one failure does not spread along a loop.
        return jnp.where(jnp.isfinite(coef), coef, 0)

    def footprint(self, data: Data) -> tuple[int, int]:
        rows, targets = len(data.x), math.prod(data.t.shape[1:])
        columns = self.count_columns(data) + 1
        to_make = 3 * rows * columns + 8 * (rows + columns + min(rows, columns) ** 2) * targets
        return to_make * data.x.dtype.itemsize, 4 * columns * targets * data.x.dtype.itemsize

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
        order = jnp.argsort(-values)
        lams = values[order]

        def fit_folds(train: Data, folds: Folds, numbers: Array) -> Any:
            """Folds that share the features of `train`."""
            setup = Setup.of(self._at(lams[-1]), train)
            solutions = setup.by_target(
                lambda problem, _: paths.solve_paths(problem, lams, *folds, careful)
            )

            def finish_fold(fold: tuple[Array, Array, Solution]) -> Any:
                number, weights, solutions = fold

                def finish(lane: tuple[Array, Solution]) -> Any:
                    own = setup._replace(
                        model=setup.model._at(lane[0]), data=data.updated(weights=weights)
                    )
                    return then(own.finish(lane[1]), number)

                return map_in_chunks(
                    finish, (lams, solutions), 4 * data.t.size * data.t.dtype.itemsize
                )

            return lax.map(finish_fold, (numbers, folds.weights, solutions))

        def fit_alone(fold: tuple[Array, Array]) -> Any:
            results = fit_folds(data.updated(weights=fold[1]), Folds(fold[1][None]), fold[0][None])
            return jax.tree.map(lambda a: a[0], results)

        numbers = jnp.arange(len(folds.weights))
        if all(stage.is_placed for stage in stages(self.basis)):
            results = fit_folds(data, folds, numbers)
        else:
            results = lax.map(fit_alone, (numbers, folds.weights))
        return jax.tree.map(lambda a: a[:, jnp.argsort(order)], results)

    def _at(self, lam: Array) -> "Linear":
        assert self.penalty is not None
        return self.updated(penalty=self.penalty.updated(lam=lam))

    def count_columns(self, data: Data) -> int:
        """M, the number of basis functions. A design that could not fit in memory is refused."""
        rows, columns = len(data.x), chain_size(self.basis, data.x.shape[1])
        if not (columns or self.intercept):
            raise ValueError("There is nothing to fit: no basis function, and intercept=False.")
        if rows * columns > MAX_DESIGN_ENTRIES:
            raise ValueError(
                f"The design would have {rows:,} rows and {columns:,} columns, and take "
                f"{rows * columns * data.x.dtype.itemsize / 1e9:,.0f} GB. Use a smaller basis."
            )
        return columns
