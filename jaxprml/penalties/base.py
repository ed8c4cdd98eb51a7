"""What a penalty is, and the shapes that its strength `lam` may take."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxprml.arrays import epsilon, map_leaves
from jaxprml.pytree import NON_NEGATIVE, Module, is_traced, parameter, static

# What a class claims about its own `value`, and so cannot hand down to another.
_TIED_TO_VALUE = (
    *("quadratic", "piecewise_linear", "separable", "convex"),
    *("prox", "conjugate", "log_normaliser", "probe"),
)


class Penalty(Module):
    """A subclass declares its hyperparameters as fields and defines `value`.

    A fit hands `value` the (M,) coefficients of one target at a time. A penalty with a kink at
    zero also defines `prox`. It must then be a sum over the coefficients, written element by
    element, with each field a scalar or (M,).

    >>> class Roughness(jp.penalties.Penalty):
    ...     lam: float
    ...     def value(self, coef):
    ...         return self.lam / 2 * jnp.sum(jnp.diff(coef) ** 2)
    >>> model = jp.Linear(penalty=Roughness(1.0), intercept=False)
    >>> print(np.round(jp.fit(model, np.eye(2), [0, 3]).coef, 6))
    [1. 2.]
    """

    #: `value` is sum(lam_j * coef_j**2) / 2: one Newton step fits, and wide designs have a dual.
    quadratic: ClassVar[bool] = False
    #: `value` is a weighted sum of |coef_j|: the support stays within the number of rows, and
    #: the solution moves in straight lines as `lam` changes.
    piecewise_linear: ClassVar[bool] = False
    #: `value` is known to be a sum over the coefficients, so that need not be checked.
    separable: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._drop_claims(Penalty, "value", _TIED_TO_VALUE)

    def value(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        """The penalty, summed over the coefficients."""
        raise NotImplementedError(f"{type(self).__name__} must define value(coef).")

    def prox(self, z: Float[Array, "M *K"], step: Any) -> Float[Array, "M *K"]:
        """argmin_w (w - z)² / (2 step) + value(w), element by element."""
        raise NotImplementedError(f"{type(self).__name__} has no kink, and so needs no prox.")

    def conjugate(self, v: Float[Array, " M"]) -> Float[Array, " M"]:
        """max_w v w - value(w) for each coefficient. NaN means that there is no duality gap."""
        return jnp.full_like(v, jnp.nan)

    def log_normaliser(self, coef: Float[Array, "M *K"]) -> Float[Array, ""]:
        """ln of the integral of exp(-value) over arrays shaped like `coef`."""
        raise NotImplementedError(
            f"A normalised prior needs {type(self).__name__} to define log_normaliser(coef)."
        )

    def probe(self) -> Any:
        """The share of its unpenalised size at which a coefficient vanishes as `lam` rises."""
        return 0.0

    @property
    def convex(self) -> Any:
        """Whether a warm start is safe. It may be a traced boolean."""
        return self.quadratic

    @property
    def has_kink(self) -> bool:
        """Whether the penalty defines `prox`, and so goes to the working-set solver."""
        return type(self).prox is not Penalty.prox

    def by_target(self, shape: tuple[int, ...]) -> tuple[Self, Any]:
        """This penalty for coefficients of `shape`, and its `vmap` axes over the targets."""
        if self.has_kink:
            for leaf in jax.tree.leaves(self):
                if jnp.shape(leaf) not in ((), shape[:1]):
                    raise ValueError(
                        f"Each field of {type(self).__name__} must be a scalar or have shape "
                        f"{shape[:1]}, one value per coefficient, not {jnp.shape(leaf)}."
                    )
            if not self.separable and self._couples(shape[0]):
                raise TypeError(
                    f"{type(self).__name__} has a prox, but its value couples the coefficients, as "
                    "a group lasso does. A penalty with a kink must be a sum over them, written "
                    "element by element. A smooth one, without prox, may couple them."
                )
        return self, None

    @jax.ensure_compile_time_eval()
    def _couples(self, count: int) -> bool:
        """Whether `value` differs from the sum of its terms, at a made-up point."""
        trial = map_leaves(lambda leaf: jnp.full(jnp.shape(leaf), 0.7), self)
        coef = 2 * jnp.cos(jnp.arange(float(count)))
        whole = trial.value(coef)
        try:
            parts = jnp.sum(trial.each(coef))
        except (IndexError, TypeError, ValueError):  # It cannot even take one coefficient.
            return True
        return bool(jnp.abs(whole - parts) > epsilon(whole) ** 0.5 * jnp.abs(whole))

    def at(self, index: Array) -> Self:
        """The penalty on the coefficients `index` of one target."""
        return map_leaves(lambda leaf: leaf[index] if leaf.ndim else leaf, self)

    def each(self, coef: Float[Array, " M"]) -> Float[Array, " M"]:
        """The terms whose sum is `value`, for a penalty with a kink."""
        return jax.vmap(lambda j, w: self.at(j).value(w))(jnp.arange(len(coef)), coef)


class Scaled(Penalty):
    """A penalty in proportion to `lam`, which may differ by coefficient, target or group."""

    lam: Any = parameter(NON_NEGATIVE)
    groups: Any = static(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups is None:
            return
        if is_traced(self.groups) or np.ndim(self.groups) != 1:
            raise ValueError("groups must be a concrete sequence, one label per basis function.")
        _, ids = np.unique(np.asarray(self.groups), return_inverse=True)
        object.__setattr__(self, "groups", tuple(ids.tolist()))

    def lam_for(self, shape: tuple[int, ...]) -> Any:
        """`lam`, made to broadcast against coefficients of `shape`."""
        lam = self.lam
        if self.groups is not None:
            if len(self.groups) != shape[0]:
                raise ValueError(
                    f"groups has {len(self.groups)} labels, but there are {shape[0]} penalised "
                    "coefficients. Give one label for each."
                )
            count = max(self.groups) + 1
            if jnp.ndim(lam) and jnp.shape(lam) != (1, *shape[1:]):
                if len(lam) != count:
                    raise ValueError(
                        f"lam needs a value for each of {count} groups, not {len(lam)}."
                    )
                lam = lam[np.array(self.groups)]
        given = jnp.shape(lam)
        if not given:
            return lam
        rows, targets = (*shape, 1)[:2]
        if given == (rows,):
            return lam.reshape(given + (1,) * (len(shape) - 1))
        if len(given) == 2 and given[0] in (1, rows) and given[1] in (1, targets):
            return lam if len(shape) == 2 else lam[:, 0]
        raise ValueError(
            f"lam has shape {given}, but it must be a scalar, ({rows},) per penalised "
            f"coefficient, (1, {targets}) per target or ({rows}, {targets}). To try several "
            "values of lam, use jp.sweep."
        )

    def by_target(self, shape: tuple[int, ...]) -> tuple[Self, Any]:
        lam, axis = self.lam_for((*shape, 1)[:2]), None
        Penalty.by_target(self.updated(lam=0.0, groups=None), shape)
        if jnp.ndim(lam):
            lam = lam[0] if len(lam) == 1 else lam
            lam, axis = (lam[..., 0], None) if lam.shape[-1] == 1 else (lam, lam.ndim - 1)
        plain = self.updated(lam=lam, groups=None)
        return plain, jax.tree.map(lambda _: None, plain).updated(lam=axis)
