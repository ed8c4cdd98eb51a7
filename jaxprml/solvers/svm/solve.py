"""From rows, labels and a kernel to the multipliers of every pair of classes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, Int

from jaxprml.arrays import epsilon, map_in_turn, map_leaves, select, shortcut
from jaxprml.kernels import Kernel
from jaxprml.pytree import Record, static
from jaxprml.solvers.problem import Limits
from jaxprml.solvers.svm.derivatives import attach
from jaxprml.solvers.svm.dual import Dual, Point, Vector
from jaxprml.solvers.svm.gram import Gram
from jaxprml.solvers.svm.lanes import lane_by_lane
from jaxprml.solvers.svm.maximise import (
    LOOSE,
    Ending,
    cold_start,
    first_start,
    maximise,
    rescaled,
    warm_start,
)
from jaxprml.solvers.svm.pairs import Pair, each_pair
from jaxprml.solvers.svm.rounds import SIZE
from jaxprml.status import Status

# A larger violation than this leaves the free rows, and so the derivatives, in doubt.
_TIGHT = 1e-5


class Problem(Record):
    """An SVM on rows x whose classes have the indices t."""

    kernel: Kernel
    x: Float[Array, "N D"]
    t: Vector
    weights: Vector
    C: Array
    num_classes: int = static()

    def gram(self, pair: Pair) -> Gram:
        """The kernel matrix of a pair's rows."""
        return Gram.of(self.kernel, pair.of_rows(self.x))

    def dual(self, pair: Pair, gram: Gram) -> Dual:
        """The two-class problem of a pair."""
        return Dual.of(pair.y, pair.of_rows(self.weights), self.C, gram.sizes())

    def settled(self, limits: Limits, tight: bool = False) -> Limits:
        """`limits` with a `tol`. A problem that fits one working set is cheap to solve exactly."""
        small = len(self.x) <= SIZE
        exact = epsilon(self.x) ** 0.75 if small else min(epsilon(self.x) ** 0.5, _TIGHT)
        tol = (exact if small else LOOSE) if limits.tol is None else limits.tol
        tol = jnp.minimum(tol, exact) if tight else tol
        return limits.updated(tol=tol, careful=limits.careful or tight)


class ByRow(NamedTuple):
    """What each row has in each of its pairs."""

    a: Float[Array, "N J"]
    r: Float[Array, "N J"]
    slack: Float[Array, "N J"]


class ByPair(NamedTuple):
    """What each pair has."""

    intercept: Float[Array, " P"]
    squared_norm: Float[Array, " P"]
    objective: Float[Array, " P"]
    gap: Float[Array, " P"]
    violation: Float[Array, " P"]
    status: Int[Array, " P"]
    steps: Int[Array, " P"]


type Solution = tuple[ByRow, ByPair]


def solve(problem: Problem, init: Float[Array, "N J"] | None, limits: Limits) -> Solution:
    """Maximise every pair's dual. The solution has derivatives in `problem`."""
    solution = _solved(problem, init, limits)
    return shortcut(_attach, solution, problem, solution)  # type: ignore[no-any-return]


@jax.custom_jvp
def _solved(problem: Problem, init: Float[Array, "N J"] | None, limits: Limits) -> Solution:
    return lane_by_lane(_search, problem, init, problem.settled(limits))


def _solved_tightly(primals: Any, tangents: Any) -> Any:
    """What runs instead if a derivative is asked for, since that needs the exact free rows."""
    problem, init, limits = lax.stop_gradient(primals)
    solution = lane_by_lane(_search, problem, init, problem.settled(limits, tight=True))
    return solution, map_leaves(lambda a: SymbolicZero(jax.typeof(a).to_tangent_aval()), solution)


_solved.defjvp(_solved_tightly, symbolic_zeros=True)


def solve_paths(problem: Problem, costs: Array, weights: Float[Array, "k N"]) -> Solution:
    """`solve` for each row of `weights` and each C in the rising `costs`, without derivatives.

    All of them share one kernel matrix, and each C starts from the solution before it.
    """
    return lane_by_lane(_search_paths, problem, costs, weights)


def _exact_and_rough(gram: Gram) -> tuple[Gram, Gram]:
    """A matrix that is solved whole is computed only once."""
    return gram.cached() if len(gram.x) <= SIZE else gram, gram.narrowed()


def _search(problem: Problem, init: Float[Array, "N J"] | None, limits: Limits) -> Solution:
    def one(pair: Pair) -> Solution:
        gram, rough = _exact_and_rough(problem.gram(pair))
        dual = problem.dual(pair, gram)
        if init is None:
            start = first_start(gram, dual, limits.tol)
        else:
            start = warm_start(gram, dual, pair.of_columns(init))
        return _summary(dual, maximise(gram, rough, dual, start, limits))

    return each_pair(one, problem.t, problem.num_classes)


def _search_paths(problem: Problem, costs: Array, weights: Float[Array, "k N"]) -> Solution:
    limits = problem.settled(Limits())

    def one(pair: Pair) -> Solution:
        gram, rough = _exact_and_rough(problem.gram(pair))
        rough = rough.cached()

        def path(weights: Vector) -> Any:
            def advance(last: Point, C: Array) -> tuple[Point, Solution]:
                dual = problem.updated(weights=weights, C=C).dual(pair, gram)
                ending = maximise(gram, rough, dual, rescaled(dual, last), limits)
                # Where there are several optima, the start would choose among them.
                warm = (ending.status == Status.CONVERGED.value) & problem.kernel.is_definite
                return select(warm, ending.point, cold_start(dual)), _summary(dual, ending)

            return lax.scan(advance, cold_start(problem.dual(pair, gram)), costs)[1]

        return map_in_turn(path, weights)  # type: ignore[no-any-return]

    return each_pair(one, problem.t, problem.num_classes)


def _attach(problem: Problem, solution: Solution) -> Solution:
    """`solution` as a differentiable function of `problem`."""
    by_row, by_pair = lax.stop_gradient(solution)

    def one(pair: Pair) -> Solution:
        gram = problem.gram(pair)
        dual = problem.dual(pair, gram)
        point = attach(gram, dual, Point(pair.of_columns(by_row.a), pair.of_columns(by_row.r)))
        return _summary(dual, Ending(point, jnp.int32(0), jnp.int32(0)))

    moving_rows, moving_pairs = each_pair(one, problem.t, problem.num_classes)
    return moving_rows, moving_pairs._replace(status=by_pair.status, steps=by_pair.steps)


def _summary(dual: Dual, ending: Ending) -> Solution:
    point, (fixed, fixed_point) = ending.point, lax.stop_gradient((dual, ending.point))
    return ByRow(*point, dual.slack(point)), ByPair(
        intercept=dual.box.intercept(*point),
        squared_norm=dual.squared_norm(point),
        objective=dual.objective(point),
        gap=fixed.gap(fixed_point),
        violation=fixed.box.violation(*fixed_point),
        status=ending.status,
        steps=ending.steps,
    )
