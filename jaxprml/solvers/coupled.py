"""The objective of a likelihood whose K outputs interact, as the classes of a softmax do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, map_leaves, ratio
from jaxprml.penalties import Penalty, Scaled
from jaxprml.solvers.problem import Expansion, Problem


class CoupledProblem(Problem):
    """u is a (P, K) table, flattened. `penalty` is the model's, for all outputs together.

    The likelihood cannot see a shift of all outputs, nor an output with an infinite `offset`.
    Where the penalty cannot either, `project` settles the choice.
    """

    @property
    def count(self) -> int:
        """K."""
        return self.likelihood.outputs[0]

    def penalised(self, u: Float[Array, "P*K *Q"]) -> Float[Array, "M*K *Q"]:
        return super().penalised(u.reshape(self.design.shape[1], -1)).reshape(-1, *u.shape[1:])

    def penalties(self) -> Penalty:
        """The penalty of each output, stacked on the first axis of every field."""
        assert self.penalty is not None
        penalty, axes = self.penalty.by_target((self.design.shape[1] - self.free, self.count))
        return jax.vmap(lambda own: own, (axes,), axis_size=self.count)(penalty)  # type: ignore[no-any-return]

    def by_output(self, function: Callable[..., Any], *tables: Float[Array, "M K"]) -> Any:
        axes = 0, *[1] * len(tables)
        return jax.vmap(function, axes, out_axes=-1)(self.penalties(), *tables)

    def _charge(self, coef: Float[Array, " M*K"]) -> Array:
        return jnp.sum(self.by_output(lambda own, w: own.value(w), coef.reshape(-1, self.count)))

    @property
    def unpenalised(self) -> Bool[Array, " P"]:
        """The rows of u that are free to shift."""
        shape = self.design.shape[1] - self.free, self.count
        rows = jnp.full(shape[0], self.penalty is None)
        if isinstance(self.penalty, Scaled):
            rows = jnp.all(jnp.broadcast_to(self.penalty.lam_for(shape), shape) == 0, axis=1)
        return jnp.pad(rows, (self.free, 0), constant_values=True)

    @property
    def visible(self) -> Float[Array, "K K"]:
        """The projection onto the changes of a row's outputs that the likelihood sees."""
        present = jnp.ones(self.count, self.t.dtype)
        if self.offset is not None:
            present = jnp.isfinite(self.offset).astype(present.dtype)
        return jnp.diag(present) - jnp.outer(present, present) / jnp.sum(present)

    def project(self, u: Float[Array, " P*K"]) -> Float[Array, " P*K"]:
        table = self.table(u)
        return jnp.where(self.unpenalised[:, None], table @ self.visible, table).ravel()

    def slopes(self, f: Float[Array, "n K"], t: Float[Array, " n"]) -> Float[Array, "n K"]:
        """The gradient of each row's loss in its outputs."""
        return self.losses_and_slopes(f, t)[1]

    def row_derivatives(self, f: Array, t: Array) -> tuple[Array, Float[Array, "n K K"]]:
        slopes, bend = jax.linearize(lambda f: self.slopes(f, t), f)
        axes = jnp.eye(self.count, dtype=f.dtype)
        return slopes, jax.vmap(lambda e: bend(jnp.broadcast_to(e, f.shape)), out_axes=1)(axes)

    def typical_curvatures(self, f: Float[Array, "n K"], t: Array) -> Float[Array, " n"]:
        """Roughly each row's mean curvature, from its Hessian's column for the likeliest output.

        That takes one product, where the whole diagonal would take K.
        """
        top = jax.nn.one_hot(jnp.argmax(self.shifted(f), axis=1), self.count, dtype=f.dtype)
        _, column = jax.jvp(lambda f: self.slopes(f, t), (f,), (top,))
        return jnp.sum(jnp.abs(column), axis=1) / self.count

    def damped_curvatures(self, u: Float[Array, " P*K"], stiffness: Any) -> Float[Array, " N"]:
        f = jnp.where((self.weights > 0)[:, None], self.design.times(self.table(u)), 0)
        return self.typical_curvatures(f, self.t) + self.stiffen(self.slopes(f, self.t), stiffness)

    def stiffen(self, slopes: Float[Array, "N K"], stiffness: Any) -> Float[Array, " N"]:
        """What damping adds to the curvature of each of a row's outputs."""
        return stiffness * self.shares(jnp.linalg.norm(slopes, axis=1))  # type: ignore[no-any-return]

    def squares(self, u: Float[Array, " P*K"]) -> Float[Array, " P*K"]:
        """Roughly the loss's curvature along each coordinate."""

        def term(block: Array, weights: Array, t: Array) -> Array:
            f = jnp.where((weights > 0)[:, None], block @ self.table(u), 0)
            return (weights * self.typical_curvatures(f, t)) @ block**2

        return jnp.repeat(self.design.sum_rows(term, self.weights, self.t), self.count)

    def for_one_output(self) -> Problem:
        """A problem whose Hessian, given `typical_curvatures`, resembles that of any one output."""
        penalty = None
        if self.penalty is not None:
            penalty = map_leaves(lambda leaf: jnp.mean(leaf, axis=0), self.penalties())
        prior = self.prior and self.prior.for_one_output(self.count)
        return _Uncoupled(**vars(self.updated(penalty=penalty, prior=prior)))

    def misfit_at(self, f: Float[Array, "N K"]) -> Array:
        return jnp.zeros((), f.dtype)

    def hessian(self, u: Float[Array, " P*K"], frame: Float[Array, "P P"] | None) -> Array:
        size, count = self.design.shape[1], self.count
        # Each row's K x K curvature is symmetric, so only its triangle is summed.
        first, second = np.triu_indices(count)
        place = np.zeros((count, count), int)
        place[first, second] = place[second, first] = np.arange(len(first))

        def term(block: Array, weights: Array, t: Array) -> Array:
            f = jnp.where((weights > 0)[:, None], block @ self.table(u), 0)
            rows = block if frame is None else block @ frame
            curvatures = self.row_derivatives(f, t)[1][:, first, second] * weights[:, None]
            if size <= len(first):  # Whichever product has the smaller temporary.
                return jnp.einsum("nk,nab->kab", curvatures, rows[:, :, None] * rows[:, None])
            return jnp.einsum("nka,nb->kab", curvatures[:, :, None] * rows[:, None], rows)

        width = min(size, len(first)) * size + count**2
        loss = self.design.sum_rows(jax.checkpoint(term), self.weights, self.t, width=width // 8)
        loss = loss[place].transpose(2, 0, 3, 1).reshape(len(u), len(u))
        return loss + self.penalty_hessian(u, frame)  # type: ignore[no-any-return]

    def expand(self, u: Float[Array, " P*K"]) -> Expansion:
        table = self.table(u)

        def sums(block: Array, weights: Array, t: Array) -> tuple[Array, Array]:
            f = jnp.where((weights > 0)[:, None], block @ table, 0)
            slopes = self.slopes(f, t)
            terms = [self.row_loss(f, t), jnp.sum(slopes**2, axis=1)]
            return block.T @ (weights[:, None] * slopes), dot(jnp.stack(terms), weights)

        gradient, (loss, slopes) = self.design.sum_rows(
            sums, self.weights, self.t, width=self.count
        )
        # Logits have no units, so the loss itself sets the scale.
        reference = ratio(slopes, loss) / self.count
        return Expansion(
            loss,
            gradient.ravel(),
            misfit=loss,
            scale=jnp.sqrt(loss),
            reference=reference,
            absolute_loss=loss,
        )


class _Uncoupled(Problem):
    """Only the design and the penalty of this problem have a meaning."""

    def zeros(self) -> Float[Array, " P"]:
        return jnp.zeros(self.design.shape[1], self.t.dtype)

    def table(self, u: Float[Array, " P"]) -> Float[Array, " P"]:
        return u
