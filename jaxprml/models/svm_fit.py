"""A fitted support vector machine."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxprml import kernels
from jaxprml.arrays import map_in_turn
from jaxprml.bases import chain_features
from jaxprml.models.classifier import ClassifierFit
from jaxprml.printing import brief, is_concrete
from jaxprml.solvers.svm.expansion import Expansion
from jaxprml.solvers.svm.pairs import pairs
from jaxprml.solvers.svm.tiles import ROWS


class SVMFit(ClassifierFit):
    """`f(x) = sum(dual_coef[n] * kernel(x, x[n])) + intercept` (PRML 7.13).

    `objective` is the value of the dual, and the primal's is larger by `duality_gap`.
    `optimality` is the worst violation of the optimality conditions, in units of f.

    With K > 2 classes, `dual_coef` and `slack` are (N, K - 1), with a column for each class but
    the row's own. `intercept`, `margin` and `coef` gain a last axis over the pairs (0, 1), (0, 2),
    ..., whose second class is the positive one.
    """

    dual_coef: Float[Array, "*batch N"]
    slack: Float[Array, "*batch N"]
    #: 1 / |w|: the distance in feature space from the boundary to where f is 1.
    margin: Float[Array, "*batch"]
    duality_gap: Float[Array, "*batch"]
    #: The training rows as the kernel sees them: after the basis, and measured from `origin`.
    rows: Float[Array, "*batch N M"]
    labels: Int[Array, "*batch N"]
    origin: Float[Array, "*batch 1 M"]
    #: The intercept that goes with `rows`.
    offset: Float[Array, "*batch"]

    @property
    def support(self) -> Bool[Array, "*batch N"]:
        """Which training rows are support vectors."""
        return self._map(_support)  # type: ignore[no-any-return]

    @property
    def intercept(self) -> Float[Array, "*batch"]:
        """The constant b of f."""
        return self._map(_intercept)  # type: ignore[no-any-return]

    @property
    def coef(self) -> Float[Array, "*batch M"]:
        """w, for the linear kernel: `f(x) = basis(x) @ coef + intercept`."""
        if not _is_linear(kernel := self.placed_model.kernel):
            raise AttributeError(
                f"Only the linear kernel has coef, and this is {type(kernel).__name__}. Use "
                "dual_coef."
            )
        return self._map(_coef)  # type: ignore[no-any-return]

    def pairwise_decisions(self, x: Any) -> Float[Array, "*batch N P"]:
        """f(x) for each pair of classes."""
        return self._apply(_pairwise_decisions, x)  # type: ignore[no-any-return]

    def log_proba(self, x: Float[Array, "N D"]) -> Float[Array, "N K"]:
        raise TypeError("An SVM gives no probabilities. Use jp.calibrate(model, x, t).")

    def margins(self, x: Float[Array, "N D"]) -> Float[Array, "N *K"]:
        """With many classes, f in each class's worst pair, and at least 0 for the one chosen."""
        count = len(self._classes)

        def scores(f: Array) -> Array:
            worst = jnp.min(_by_class(f, count), axis=2)
            chosen = _elect(f, count)[:, None] == jnp.arange(count)[None]
            return jnp.where(chosen, jnp.maximum(worst, 0), worst)

        return self._in_blocks(scores if count > 2 else lambda f: f[:, 0], x)

    def choose(self, x: Float[Array, "N D"]) -> Int[Array, " N"]:
        return self._in_blocks(lambda f: _elect(f, len(self._classes)), x)

    def hinge(self, x: Float[Array, "N D"], t: Float[Array, " N"]) -> Float[Array, " N"]:
        """max(0, 1 - y f), averaged over the pairs that each row's class is in."""

        def loss(f: Array, t: Array) -> Array:
            own = _by_class(f, len(self._classes))[jnp.arange(len(t)), t.astype(jnp.int32)]
            return jnp.mean(jnp.maximum(1 - own, 0), axis=1)

        return self._in_blocks(loss, x, t)

    def warm_start(self) -> Float[Array, "N J"]:
        return self._columns * jnp.asarray(self.placed_model.kernel.is_definite, self.rows.dtype)

    def _details(self) -> str:
        text = f"classes={brief(self._classes)}, kernel={self.placed_model.kernel}"
        if is_concrete(self.dual_coef) and not self.status.ndim:
            used = np.abs(np.asarray(self.dual_coef)).reshape(len(self.dual_coef), -1) > 0
            return f"{text}, {used.any(axis=1).sum():,} support vectors"
        return text

    @property
    def _columns(self) -> Float[Array, "N J"]:
        return self.dual_coef.reshape(len(self.rows), -1)

    @property
    def _width(self) -> int:
        return self.rows.shape[-1] + 64 + len(self._classes)

    def _in_blocks(self, finish: Callable[..., Array], x: Array, *others: Array) -> Array:
        """`finish(f, *others)` a block of rows at a time, where f is (n, P)."""
        model, count = self.placed_model, len(self._classes)
        # A row of weight 0 that has slack adds nothing to f, but it does to f's derivative.
        used = ((self.dual_coef != 0) | (self.slack > 0)).reshape(len(self.rows), -1).any(axis=1)
        groups = (self.labels, count) if count > 2 else ()
        expansion = Expansion.of(model.kernel, self.rows, self.dual_coef, used, *groups)

        def block(parts: tuple[Array, ...]) -> Array:
            sums = expansion(chain_features(model.basis, parts[0]) - self.origin)
            f = _by_pair(sums) if groups else sums.T
            return finish(f + self.offset.reshape(1, -1), *parts[1:])

        if len(x) <= ROWS:
            return block((x, *others))
        index = jnp.minimum(jnp.arange(len(x) + -len(x) % ROWS), len(x) - 1).reshape(-1, ROWS)
        results = map_in_turn(jax.checkpoint(block), tuple(part[index] for part in (x, *others)))
        return lax.collapse(results, 0, 2)[: len(x)]


def _by_pair(sums: Float[Array, "K n J"]) -> Float[Array, "n P"]:
    """For each pair, the total of its two classes' sums."""
    first, second = pairs(len(sums))
    return (sums[first, :, second - 1] + sums[second, :, first]).T


def _by_class(f: Float[Array, "n P"], count: int) -> Float[Array, "n K J"]:
    """For each class, f in each of its pairs, with the sign that is positive for that class."""
    (first, second), number = pairs(count), np.zeros((count, count - 1), int)
    number[first, second - 1] = number[second, first] = np.arange(len(first))
    return jnp.where(_is_second(count), f[:, number], -f[:, number])


def _is_second(count: int) -> np.ndarray:
    return np.tri(count, count - 1, -1, bool)[None]


def _elect(f: Float[Array, "n P"], count: int) -> Int[Array, " n"]:
    """The class with most wins. As in LIBSVM, the first of equals, and the second at f = 0."""
    own = _by_class(f, count)
    votes = jnp.sum(jnp.where(_is_second(count), own >= 0, own > 0), axis=2)
    return jnp.where(jnp.isnan(f).any(axis=1), -1, jnp.argmax(votes, axis=1))


def _pairwise_decisions(fit: SVMFit, x: Array) -> Array:
    return fit._in_blocks(lambda f: f, x)


def _support(fit: SVMFit) -> Array:
    return jnp.any(jnp.abs(fit._columns) > 0, axis=1)


def _is_linear(kernel: kernels.Kernel) -> bool:
    return type(kernel).matrix is kernels.Linear.matrix


def _coef(fit: SVMFit) -> Array:
    if (count := len(fit._classes)) == 2:
        return fit.dual_coef @ fit.rows
    members = jax.nn.one_hot(fit.labels, count, dtype=fit.rows.dtype)
    return _by_pair(jnp.einsum("nk,nm,nj->kmj", members, fit.rows, fit.dual_coef))


def _intercept(fit: SVMFit) -> Array:
    if _is_linear(fit.placed_model.kernel):
        return fit.offset - fit.origin[0] @ _coef(fit)
    return fit.offset
