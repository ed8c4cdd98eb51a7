"""A wide lasso under any likelihood, solved on the few columns that could be in its support."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import dot, epsilon, ratio, take
from jaxprml.solvers.design import Design
from jaxprml.solvers.optimality import kink_slopes
from jaxprml.solvers.problem import RUNNING, Limits, Problem, Solution
from jaxprml.status import Status, first_status

_SPARE_COLUMNS, _MAX_ROUNDS = 24, 100

type Solver = Callable[[Problem, Array, Limits], Solution]


def applies(problem: Problem) -> bool:
    """Whether the support, which has at most a column for each row, is a small share."""
    (rows, columns), penalty = problem.design.shape, problem.penalty
    sparse = penalty is not None and penalty.piecewise_linear and not problem.likelihood.outputs
    return sparse and not problem.likelihood.quadratic and columns > 3 * (rows + _SPARE_COLUMNS)


def pulls(problem: Problem, u: Array) -> Float[Array, " M"]:
    """The size of the loss's gradient in each penalised coefficient."""
    return jnp.abs(problem.expand(u).gradient[problem.free :])


def minimise(
    solve: Solver, problem: Problem, columns: Array, u: Array, pull: Array, limits: Limits
) -> tuple[Solution, Array]:
    """`solve` on the support and the columns nearest to entering, until no other wants to.

    `columns` is the transposed design. `pull` is `pulls` near u, and is returned for the solution.
    """
    penalty, free = problem.penalty, problem.free
    assert penalty is not None
    kink, size = kink_slopes(penalty, pull), len(problem.t) + _SPARE_COLUMNS

    def one_round(state: tuple[Solution, Array, Any]) -> tuple[Solution, Array, Any]:
        (u, _, steps, *_), pull, rounds = state
        urgency = jnp.where((u[free:] != 0) | (kink == 0), jnp.inf, ratio(pull, kink))
        chosen = lax.top_k(urgency.astype(jnp.float32), size)[1]
        index = jnp.append(0, chosen + 1) if free else chosen
        block = take(columns, index)
        small = problem.updated(design=Design(block.T), penalty=penalty.at(chosen))
        solution = solve(small, take(u, index), limits)

        f = jnp.where(problem.weights > 0, dot(solution.u, block), 0)
        slopes = problem.weights * problem.losses_and_slopes(f, problem.t)[1]
        pull = jnp.abs(dot(columns, slopes))[free:]
        wanting = (pull > kink * (1 + epsilon(u) ** 0.75)).at[chosen].set(False).any()
        status = first_status(
            (solution.status != Status.CONVERGED.value, solution.status),
            (~wanting, Status.CONVERGED),
            (rounds >= _MAX_ROUNDS, Status.MAX_STEPS),
            otherwise=RUNNING,
        )
        u = jnp.zeros_like(u).at[index].set(solution.u)
        return solution._replace(u=u, status=status, steps=steps + solution.steps), pull, rounds + 1

    start = Solution.start(u)._replace(steps=jnp.int32(0)), pull, 0
    return lax.while_loop(lambda state: state[0].status == RUNNING, one_round, start)[:2]
