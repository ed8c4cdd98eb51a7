"""Newton steps for coupled outputs, by conjugate gradients: the Hessian is never formed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import ratio
from jaxprml.pytree import Record, static
from jaxprml.solvers.coupled import CoupledProblem
from jaxprml.solvers.curvature import Curvature
from jaxprml.solvers.problem import Expansion
from jaxprml.status import nan_unless

type Linear = Callable[[Array], Array]

_MAX_ITERATIONS = 500


def conjugate_gradients(multiply: Linear, precondition: Linear, b: Array, accuracy: Any) -> Array:
    """Solve multiply(x) = b, until the preconditioned residual has shrunk by `accuracy`."""

    def iterate(state: Any) -> Any:
        x, residual, direction, size, count = state
        product = multiply(direction)
        bend = direction @ product
        # Without curvature there is no minimum to step to: the first direction itself will do.
        length = jnp.where(bend > 0, ratio(size, bend), jnp.where(count == 0, 1, 0))
        x, residual = x + length * direction, residual - length * product
        preferred = precondition(residual)
        new = jnp.where(bend > 0, residual @ preferred, 0)
        return x, residual, preferred + ratio(new, size) * direction, new, count + 1

    preferred = precondition(b)
    first = b @ preferred

    def unfinished(state: Any) -> Array:
        *_, size, count = state
        return (size > accuracy**2 * first) & (count < _MAX_ITERATIONS)  # type: ignore[no-any-return]

    x, *_ = lax.while_loop(unfinished, iterate, (jnp.zeros_like(b), b, preferred, first, 0))
    return nan_unless(~jnp.isnan(first), x)


def loss_hessian(problem: CoupledProblem, u: Array, stiffness: Any) -> Linear:
    """v -> H v for the loss at u, damped by `stiffness`."""
    matrix, weights = problem.design.matrix(), problem.weights[:, None]
    f = jnp.where(weights > 0, matrix @ problem.table(u), 0)
    slopes, bend = jax.linearize(lambda f: problem.slopes(f, problem.t), f)
    stiffness = problem.stiffen(slopes, stiffness)[:, None]

    def multiply(v: Array) -> Array:
        change = matrix @ problem.table(v)
        return (matrix.T @ (weights * (bend(change) + stiffness * change))).ravel()  # type: ignore[no-any-return]

    return multiply


class Iterative(Record):
    """`Factor`'s methods for a coupled problem. One output's factor preconditions them all."""

    problem: CoupledProblem
    u: Float[Array, " P*K"]
    shared: Curvature
    stiffness: Any = 0.0
    accuracy: Any = 1e-4
    #: Whether solutions are steps, which keep every sum that is known to be zero.
    stepping: bool = static(default=False)

    def for_step(self, point: Expansion, damping: Array) -> "Iterative":
        """Damped, and only as accurate as the distance from the optimum repays."""
        own = self.updated(stiffness=damping * point.reference, stepping=True)
        gradient = point.gradient + jax.grad(self.problem.penalty_value)(self.u)
        distance = ratio(jnp.sqrt(jnp.abs(gradient @ own.precondition(gradient))), point.scale)
        return own.updated(accuracy=jnp.clip(jnp.sqrt(distance), 1e-3, 0.1))

    def _each(self, method: Linear, r: Array) -> Array:
        return jax.vmap(method, 1, 1)(self.problem.table(r)).ravel()

    def precondition(self, r: Float[Array, " P*K"]) -> Float[Array, " P*K"]:
        """Roughly H⁺ r."""
        project = (self.problem.summing_to_zero() if self.stepping else self.problem).project
        return project(self._each(self.shared.solve, project(r)))

    def solve(self, r: Float[Array, " P*K"]) -> Float[Array, " P*K"]:
        """H⁺ r."""
        loss = loss_hessian(self.problem, self.u, self.stiffness)
        _, penalty = jax.linearize(jax.grad(self.problem.penalty_value), self.u)
        return conjugate_gradients(
            lambda v: loss(v) + penalty(v), self.precondition, r, self.accuracy
        )

    def solve_null(self, r: Float[Array, " P*K"]) -> Float[Array, " P*K"]:
        """The inverse of the metric within the null space of the design, times r."""
        return self._each(self.shared.solve_null, r)

    def denoise(self, gradient: Float[Array, " P*K"]) -> Float[Array, " P*K"]:
        """As `Factor.denoise`."""
        return self._each(self.shared.denoise, gradient)

    @property
    def norms(self) -> Float[Array, " P*K"]:
        """As `Factor.norms`."""
        return jnp.repeat(self.shared.norms, self.problem.count)

    @property
    def rank(self) -> Array:
        """The number of directions that the objective determines for each output."""
        return self.shared.rank

    @property
    def resolved(self) -> Array:
        """As `Factor.resolved`."""
        return self.shared.resolved

    @property
    def condition(self) -> Array:
        """As `Factor.condition`."""
        return self.shared.condition
