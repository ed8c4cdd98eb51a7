"""`jp.fit`, and the checks that every verb makes around its compiled core."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh

from jaxprml.arrays import compiled, map_leaves, under_jit
from jaxprml.devices import require_mesh
from jaxprml.inputs import Data, Inputs, read_rows
from jaxprml.models.base import Model, classes_of
from jaxprml.models.fitted import Fit
from jaxprml.models.reading import settled
from jaxprml.pytree import is_traced, walk
from jaxprml.solvers.problem import Limits, read_limits
from jaxprml.status import FitError, Status


def fit(
    model: Model,
    x: Any,
    t: Any,
    *,
    weights: Any = None,
    init: Any = None,
    tol: Any = None,
    max_steps: Any = None,
    strict: bool = True,
    mesh: Mesh | None = None,
) -> Any:
    """Minimise `-sum(weights * log_prob(f, t)) + penalty(coef)`. The model implies the solver.

    Args:
        model: for example a `jp.Linear`.
        x: (N,) or (N, D), as an array, a list or a frame.
        t: (N,), or (N, K) for K targets.
        weights: (N,) frequencies. 2 equals the row twice, and 0 equals no row.
        init: an earlier fit, or its `coef`, to start from.
        tol: the relative `optimality` to stop at. The default is eps^0.75 of the data's dtype,
            or 1e-3 for an SVM on more than 512 rows.
        max_steps: a cap on Newton steps or working-set rounds.
        strict: if true, a failed fit raises `jp.FitError`, or under `jit` and `vmap` has NaN
            values and derivatives. If false, it returns its last iterate and its `status`.
        mesh: devices to shard the rows of a `Linear` model over, if they are not sharded already.

    >>> fit = jp.fit(jp.Linear(jp.bases.Polynomial(2)), [0, 1, 2, 3], [1, 2, 5, 10])
    >>> print(np.round(fit.predict([4, 5]), 6))
    [17. 26.]
    """
    model, inputs = read_call(model, x, t, weights, mesh)
    if init is not None:
        init = model.read_init(init, inputs.data)
    result = fit_data(model, inputs.data, init, read_limits(tol, max_steps), strict)
    result = result.updated(input_names=inputs.x.names)
    raise_if_failed(result.status, model, inputs, "The fit", strict, result.explain)
    return result


def fit_data(model: Model, data: Data, init: Any, limits: Limits, strict: Any) -> Fit:
    """`fit` on arrays, without its errors."""
    if not model.has_rescue:
        return _fit(model, data, init, limits, strict, careful=True)
    return quick_then_careful(_fit, model, data, init, limits, strict)


def quick_then_careful[T](run: Callable[..., T], *args: Any) -> T:
    """`run(*args, careful=...)`, whose result has a `status`.

    Most problems are well conditioned, so where the status can be read they are spared compiling
    the rescue.
    """
    if not (is_traced(args) or under_jit()):
        quick: Any = run(*args, careful=False)
        if not (np.asarray(quick.status) == Status.ILL_CONDITIONED.value).any():
            return quick  # type: ignore[no-any-return]
    return run(*args, careful=True)


@compiled
def _fit(model: Model, data: Data, init: Any, limits: Limits, strict: Any, *, careful: bool) -> Fit:
    limits = limits.updated(careful=careful)
    return model.fit_arrays(data.without_wild_rows(), init, limits).nan_if_failed(strict)


def require_model(model: Any) -> None:
    """Refuse what is not a model."""
    if not isinstance(model, Model):
        hint = " Use its placed_model." if isinstance(model, Fit) else ""
        raise TypeError(f"model must be a model such as jp.Linear(), not {model!r}.{hint}")


def read_call[M: Model](
    model: M, x: Any, t: Any, weights: Any, mesh: Any = None
) -> tuple[M, Inputs]:
    """The model and the data of a call, in one dtype. With a `mesh`, the rows are sharded."""
    require_model(model)
    require_mesh(mesh)
    if mesh is not None and not model.shards_rows:
        raise TypeError(
            f"The rows of a {type(model).__name__} cannot be sharded. Leave mesh out, or give it "
            "to jp.sweep or jp.bootstrap, which share out whole fits."
        )
    model, table = settled(model, x, t, weights)
    inputs = read_rows(table, t, weights, classes=classes_of(model))._replace(model=model)
    inputs = inputs.on_device(mesh=mesh)
    return in_dtype(model, inputs.data.x.dtype), inputs


def in_dtype[T](tree: T, dtype: Any) -> T:
    """Hyperparameters as arrays of `dtype`, so that no way of writing a number compiles anew."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return np.asarray(leaf, dtype)
        return leaf if leaf.dtype == dtype and not leaf.weak_type else leaf.astype(dtype)

    return map_leaves(convert, tree)


def raise_if_failed(
    status: Any,
    model: Model,
    inputs: Inputs,
    subject: str,
    strict: bool = True,
    explain: Callable[[], str | None] = lambda: None,
) -> None:
    """Turn a concrete status into an error. Bad input raises even when not `strict`."""
    if is_traced(status) or (code := Status(np.asarray(status).item())) == Status.CONVERGED:
        return
    error = FitError(code, subject, inputs.data.x.dtype, explain() or model.advice(code))
    if code == Status.INVALID_INPUT:
        inputs.raise_if_invalid()
        model.check_targets(inputs)
        for path, value, metadata in walk(lax.stop_gradient(model)):
            domain = metadata.get("domain")
            if domain and value is not None and not np.all(domain.contains(value)):
                raise ValueError(f"{path} must be {domain.description}, but it is {value}.")
        raise ValueError(str(error))
    if strict:
        raise error
