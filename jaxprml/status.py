"""How a computation ended, and what to do about it."""

import enum
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxprml.arrays import map_leaves

ENABLE_X64 = 'jax.config.update("jax_enable_x64", True)'


class Status(enum.IntEnum):
    """How a fit ended. A `status` array holds these codes: `jp.Status(int(code))` names one.

    >>> jp.fit(jp.Linear(), [0, 1, 2], [1, 3, 5]).status == jp.Status.CONVERGED
    Array(True, dtype=bool)
    """

    CONVERGED = 0
    MAX_STEPS = 1
    DIVERGED = 2
    NO_OPTIMUM = 3
    ILL_CONDITIONED = 4
    INVALID_INPUT = 5


_ADVICE = {
    Status.MAX_STEPS: "the solver ran out of steps. Raise max_steps, or strengthen the penalty.",
    Status.DIVERGED: (
        "the objective or its derivatives stopped being finite. Rescale x and t, or check "
        "that the likelihood and the penalty are finite at the starting point."
    ),
    Status.NO_OPTIMUM: (
        "the objective keeps falling as the coefficients grow, as it does for separable "
        "classes, or counts that are all 0. Add a penalty, to the intercept too if need be."
    ),
    Status.ILL_CONDITIONED: (
        "this precision cannot resolve the answer, because columns are nearly dependent, nearly "
        "constant or, in a wide design, of very different sizes. Use fewer basis functions, a "
        "stronger penalty or shrinkage, or bases.Standardize() as the first stage of the basis."
    ),
    Status.INVALID_INPUT: (
        "the data, the basis functions or a hyperparameter hold values that are not finite or "
        "out of range, or no row has any weight. Check them, the output of the basis first."
    ),
}


class FitError(RuntimeError):
    """A fit failed. `status` says how, and the message says what to do.

    >>> print(jp.FitError(jp.Status.MAX_STEPS))
    The fit ended with MAX_STEPS: the solver ran out of steps. Raise max_steps, or ...
    """

    def __init__(
        self, status: Status, subject: str = "The fit", dtype: Any = None, advice: str | None = None
    ) -> None:
        super().__init__(status, subject, dtype, advice)
        self.status = status

    def __str__(self) -> str:
        status, subject, dtype, advice = self.args
        message = f"{subject} ended with {status.name}: {advice or _ADVICE[status]}"
        # As a rule more digits bring no optimum into being, but a model's own cause may differ.
        if dtype == jnp.float32 and (status != Status.NO_OPTIMUM or advice):
            message += f" It ran in float32; for float64, pass float64 data after {ENABLE_X64}."
        return message


def first_status(*cases: tuple[Any, Any], otherwise: Any = Status.CONVERGED) -> Array:
    """The status paired with the first condition that holds."""

    def code(status: Any) -> Array:
        return jnp.asarray(status.value if isinstance(status, Status) else status, jnp.int32)

    result = code(otherwise)
    for condition, status in reversed(cases):
        result = jnp.where(condition, code(status), result)
    return result


def nan_unless[T](ok: Array, tree: T) -> T:
    """`tree`, with NaN for its values and derivatives where `ok` is false."""

    def poison(leaf: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return leaf
        # A product, because `where` would leave a zero gradient, which looks like an optimum.
        factor = jnp.where(ok, 1, jnp.nan).astype(jnp.result_type(leaf))
        return leaf * factor.reshape(ok.shape + (1,) * (jnp.ndim(leaf) - ok.ndim))

    return map_leaves(poison, tree)
