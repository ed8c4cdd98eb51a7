"""Following the lasso's solution exactly from one penalty to the next.

The solution is linear in lam between the events at which a coefficient enters or leaves. With
the sweep operator of stepwise regression, an event costs one rank-one update and no solve.
Columns have unit norm here.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import dot, epsilon


class Tableau(NamedTuple):
    """A Gram matrix G, swept on the support S. With R for the other coefficients:

    matrix[S, S] = -G[S, S]⁻¹,  matrix[R, S] = G[R, S] G[S, S]⁻¹,  matrix[R, R] = Schur complement.

    It maps a change of pull (minus the gradient) on S to the change of coef on S and of pull on R.
    """

    matrix: Float[Array, "W W"]
    coef: Float[Array, " W"]
    #: The sign of each coefficient of the support, and 0 elsewhere.
    sign: Float[Array, " W"]

    @classmethod
    def empty(cls, gram: Float[Array, "W W"]) -> "Tableau":
        """The tableau with no support."""
        return cls(gram, jnp.zeros_like(gram[0]), jnp.zeros_like(gram[0]))

    def is_accurate(self) -> Array:
        """Whether the support is well enough conditioned to be solved from its Gram matrix."""
        return jnp.min(jnp.diagonal(self.matrix)) > -(epsilon(self.matrix) ** -0.5)  # type: ignore[no-any-return]

    def with_columns(self, slots: Int[Array, " E"], gram: Float[Array, "W E"]) -> "Tableau":
        """New columns in `slots`, which are off the support. `gram` holds their columns of G."""
        inside = (self.sign != 0)[:, None]
        new = jnp.where(inside, 0, gram) - self.matrix @ jnp.where(inside, gram, 0)
        new = new.at[slots].set(gram[slots] - gram.T @ jnp.where(inside, new, 0))
        return self._replace(matrix=self.matrix.at[:, slots].set(new).at[slots].set(new.T))

    def advance(self, pull: Array, bound: Array, goal: Array, slack: Array) -> "Tableau":
        """The solution as the bounds on |pull| move in a line from `bound` to `goal`.

        Starting from a freshly computed `pull` corrects the rounding of earlier steps.
        """
        size, least_pivot = len(pull), epsilon(pull) ** 0.5
        place = jnp.arange(size, dtype=jnp.int32)

        def next_event(path: _Path) -> tuple[Array, Array]:
            """Which coefficient enters or leaves next, and after what share of the way left."""
            inside, end = path.sign != 0, path.value + path.change
            side = jnp.sign(end)
            leaves = inside & (path.sign * end < slack / 2)
            enters = ~inside & (side * end > goal + slack) & (path.diagonal > least_pivot)
            gap = jnp.where(inside, path.sign * path.value, path.bound - side * path.value)
            speed = jnp.where(
                inside, -path.sign * path.change, side * path.change + path.bound - goal
            )
            share = jnp.where((gap > 0) & (speed > 0), jnp.minimum(gap / speed, 1), 0)
            share = jnp.where(leaves | enters, share, jnp.inf)
            k = lax.argmin(share, 0, jnp.int32)
            return k, share[k]

        def pivot(state: tuple[_Path, Array, Array, Any]) -> tuple[_Path, Array, Array, Any]:
            path, k, share, events = state
            here, entering = place == k, path.sign[k] == 0
            turn = jnp.where(entering, 1, -1).astype(pull.dtype)
            row, old = lax.optimization_barrier(path.matrix[k]), path.diagonal[k]
            sign = jnp.where(entering, jnp.sign(path.value[k] + path.change[k]), 0)
            value, change = path.value + share * path.change, (1 - share) * path.change
            bound = path.bound + share * (goal - path.bound)
            # At k, what drives the tableau and what it yields trade places.
            drive = jnp.where(entering, sign * goal[k] - value[k], 0)
            wanted = (drive - change[k]) / old
            left = path.sign[k] * (goal[k] - bound[k])
            change = jnp.where(
                here, jnp.where(entering, 0, left) - turn * wanted, change + wanted * row
            )
            value = jnp.where(here, jnp.where(entering, 0, path.sign[k] * bound[k]), value)
            diagonal = jnp.where(here, -1 / old, path.diagonal - row**2 / old)
            row = jnp.where(here, old - turn, row)
            matrix = (path.matrix - row[:, None] * (row / old)[None]).at[k, k].set(-1 / old)
            path = _Path(matrix, diagonal, jnp.where(here, sign, path.sign), value, change, bound)
            return path, *next_event(path), events + 1

        inside = self.sign != 0
        change = dot(self.matrix, jnp.where(inside, self.sign * goal - pull, 0))
        value = jnp.where(inside, self.coef, pull)
        path = _Path(self.matrix, jnp.diagonal(self.matrix), self.sign, value, change, bound)
        path, *_ = lax.while_loop(
            lambda state: (state[2] <= 1) & (state[3] < 4 * size),
            pivot,
            (path, *next_event(path), 0),
        )
        return Tableau(
            path.matrix, jnp.where(path.sign != 0, path.value + path.change, 0), path.sign
        )


class _Path(NamedTuple):
    matrix: Float[Array, "W W"]
    diagonal: Float[Array, " W"]
    sign: Float[Array, " W"]
    #: The coefficient on the support and the pull off it, and their change over the way left.
    value: Float[Array, " W"]
    change: Float[Array, " W"]
    bound: Float[Array, " W"]
