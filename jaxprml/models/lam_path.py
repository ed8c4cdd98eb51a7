"""The fits of a `Linear` model at many values of a scalar `lam`, on several folds."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import map_in_chunks
from jaxprml.inputs import Data
from jaxprml.models.base import Folds, Then
from jaxprml.models.setup import Setup
from jaxprml.solvers import paths
from jaxprml.solvers.problem import Solution

if TYPE_CHECKING:
    from jaxprml.models.linear import Linear


def fit_lam_path(
    model: "Linear", values: Array, data: Data, folds: Folds, then: Then, careful: bool
) -> Any:
    """`Model.fit_path`. Solvers take the penalties in falling order."""
    order = jnp.argsort(-values)
    on_one_design = functools.partial(_on_one_design, model, values[order], then, careful)
    results = folds.map_groups(on_one_design, data, together=model.is_placed)
    return jax.tree.map(lambda a: a[:, jnp.argsort(order)], results)


def _on_one_design(
    model: "Linear",
    lams: Float[Array, " L"],
    then: Then,
    careful: bool,
    data: Data,
    folds: Folds,
    numbers: Array,
) -> Any:
    setup = Setup.of(model.with_lam(lams[-1]), data)
    solutions = setup.by_target(
        lambda problem, _: paths.solve_paths(problem, lams, folds.weights, folds.parts, careful)
    )

    def finish_fold(fold: tuple[Array, Array, Solution]) -> Any:
        number, own = fold[0], setup.reweighted(fold[1])

        def finish(lane: tuple[Array, Solution]) -> Any:
            return then(own._replace(model=own.model.with_lam(lane[0])).finish(lane[1]), number)

        return map_in_chunks(finish, (lams, fold[2]), 4 * outputs * data.t.dtype.itemsize)

    outputs = max(len(data.t), folds.test_rows) * solutions.u[0, 0].size // setup.design.shape[1]
    return lax.map(finish_fold, (numbers, folds.weights, solutions))
