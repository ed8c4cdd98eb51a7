"""Support vector machines for classification, PRML 7.1."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxprml.arrays import map_in_turn, map_leaves, ratio, square_root
from jaxprml.bases import (
    BasisLike,
    as_chain,
    chain_is_placed,
    chain_levels,
    chain_size,
    place_chain,
    training_features,
)
from jaxprml.inputs import Data, read_table, to_device
from jaxprml.kernels import Kernel
from jaxprml.models.base import Classifier, Folds, Then
from jaxprml.models.svm_fit import SVMFit
from jaxprml.pytree import Domain, in_domain, parameter, static
from jaxprml.solvers import svm
from jaxprml.solvers.problem import Limits
from jaxprml.status import Status, first_status

COST = Domain("positive, or inf for a hard margin", lambda v: v > 0, lower=0)

# What the solver holds whatever the number of rows: a working set's matrix and its factors.
_SOLVER_BYTES = 2**24

_ADVICE = {
    Status.MAX_STEPS: "the solver ran out of rounds. Raise max_steps, or lower C.",
    Status.DIVERGED: "the kernel is not finite on these rows. Rescale x, or check the kernel.",
    Status.NO_OPTIMUM: (
        "no hard margin separates the classes, or none wide enough for this precision to find. "
        "Use a finite C."
    ),
    Status.ILL_CONDITIONED: (
        "this precision cannot resolve the answer, because C times the kernel's values is too "
        "large, or the inputs are too far apart or too coarse. Lower C, or use "
        "basis=jp.bases.Standardize()."
    ),
}


class SVM(Classifier):
    """The classifier that minimises `|w|² / 2 + C * sum(weights * slack)` (PRML 7.21).

    Args:
        kernel: from `jp.kernels`.
        C: the cost of slack. `inf` is the hard margin.
        basis: from `jp.bases`, applied before the kernel. `None` is x itself.
        classes: the labels, in order. More than two go one against one.

    >>> fit = jp.fit(jp.SVM(jp.kernels.Linear(), C=np.inf), [0, 1, 5, 6], ["a", "a", "b", "b"])
    >>> print(fit.support, fit.margin, fit.predict([2, 4]))
    [False  True  True False] 2.0 ['a' 'b']
    """

    kernel: Kernel
    C: Any = parameter(COST, default=1.0)
    basis: BasisLike = None
    classes: Any = static(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, Kernel):
            raise TypeError(
                f"kernel must be like jp.kernels.RBF(), not {self.kernel!r}. For your own, "
                "subclass jp.kernels.Kernel."
            )
        super().__post_init__()
        object.__setattr__(self, "basis", as_chain(self.basis))
        if jnp.ndim(self.C):
            raise ValueError(
                f"C must be a scalar, but it has shape {jnp.shape(self.C)}. For a cost per row or "
                "per class, pass weights. To try several, use jp.sweep."
            )

    def placed(self, data: Data) -> Self:
        basis = place_chain(self.basis, data.x, data.frequencies)
        kernel = self.kernel.place(training_features(basis, data), data.frequencies)
        return self.updated(basis=basis, kernel=kernel)

    def fit_arrays(self, data: Data, init: Any, limits: Limits) -> SVMFit:
        model = self.placed(data)
        problem, origin = model._problem(data)
        return model._finish(data, problem, origin, svm.solve(problem, init, limits))

    def row_losses(self, fit: SVMFit, x: Float[Array, "N D"], t: Array) -> Array:
        return fit.hinge(x, t)

    def read_init(self, init: Any, data: Data) -> Float[Array, "N J"]:
        a = init.dual_coef if isinstance(init, SVMFit) else init
        a = to_device(read_table("init", a).values, data.x.dtype)
        rows, others = len(data.x), len(self.classes) - 1
        if a.shape != (expected := (rows, others) if others > 1 else (rows,)):
            raise ValueError(
                f"init must be a fit on as many rows and classes, or its dual_coef, of shape "
                f"{expected}, but it has shape {a.shape}."
            )
        return jnp.reshape(a, (rows, others))

    def advice(self, status: Status) -> str | None:
        return _ADVICE.get(status)

    def footprint(self, data: Data) -> tuple[int, int]:
        columns = chain_size(self.basis, data.x.shape[1]) + 3 * len(self.classes)
        size = len(data.x) * columns * data.x.dtype.itemsize
        return 8 * size + _SOLVER_BYTES, 8 * size  # A path holds a fit for each fold.

    @property
    def has_rescue(self) -> bool:
        return True

    def has_fast_path(self, path: str) -> bool:
        return path == "C"

    def fit_path(
        self, path: str, values: Array, data: Data, folds: Folds, then: Then, careful: bool
    ) -> Any:
        del careful  # A path always is, because each C starts from the one before.
        order = jnp.argsort(values)
        costs = values[order]

        def fit_folds(train: Data, group: Folds, numbers: Array) -> Any:
            """Folds that share the features and the kernel of `train`."""
            model = self.placed(train)
            problem, origin = model._problem(train)

            def finish_fold(fold: tuple[Array, Array, svm.Solution]) -> Any:
                number, own, solutions = fold

                def finish(lane: tuple[Array, svm.Solution]) -> Any:
                    rows, priced = data.updated(weights=own), model.updated(C=lane[0])
                    return then(priced._finish(rows, problem, origin, lane[1]), number)

                return map_in_turn(finish, (costs, solutions))

            solutions = svm.solve_paths(problem, costs, group.weights)
            return map_in_turn(finish_fold, (numbers, group.weights, solutions))

        placed = self.kernel.is_placed and chain_is_placed(self.basis)
        results = folds.map_groups(fit_folds, data, together=placed)
        return jax.tree.map(lambda a: a[:, jnp.argsort(order)], results)

    def _problem(self, data: Data) -> tuple[svm.Problem, Float[Array, "1 M"]]:
        """The dual of a placed model, and the origin that its features are measured from."""
        features, weights = training_features(self.basis, data), data.frequencies
        origin = jnp.zeros_like(features[:1])
        if self.kernel.ignores_origin:
            origin = lax.stop_gradient(jnp.average(features, 0, weights, keepdims=True))
        C = jnp.asarray(self.C, features.dtype)
        problem = svm.Problem(self.kernel, features - origin, data.t, weights, C, len(self.classes))
        return problem, origin

    def _finish(
        self, data: Data, problem: svm.Problem, origin: Array, solution: svm.Solution
    ) -> SVMFit:
        by_row, by_pair = solution
        if len(self.classes) == 2:
            by_row, by_pair = map_leaves(lambda a: a[..., 0], solution)
        finite = jnp.isfinite(data.x).all() & jnp.isfinite(problem.x).all()
        resolved = jnp.all(problem.kernel.resolves(problem.x) | (data.frequencies == 0))
        resolved &= data.is_resolved(chain_levels(self.basis, data.x.shape[1]))
        status = first_status(
            (~(data.is_valid() & in_domain(self) & finite), Status.INVALID_INPUT),
            (~resolved, Status.ILL_CONDITIONED),
            otherwise=jnp.max(by_pair.status),
        )
        norm = square_root(jnp.maximum(by_pair.squared_norm, 0))
        return SVMFit(
            status=status,
            steps=jnp.max(by_pair.steps),
            objective=jnp.sum(by_pair.objective),
            optimality=jnp.max(by_pair.violation),
            placed_model=self,
            num_inputs=data.x.shape[1],
            dual_coef=by_row.a,
            slack=by_row.slack,
            margin=jnp.where(norm == 0, jnp.inf, ratio(1, norm)),
            duality_gap=jnp.sum(by_pair.gap),
            rows=problem.x,
            labels=data.t.astype(jnp.int32),
            origin=origin,
            offset=by_pair.intercept,
        )
