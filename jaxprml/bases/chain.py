"""A model's `basis`: nothing, one basis, or a tuple of them applied left to right."""

from jaxtyping import Array, Float

from jaxprml.bases.base import Basis, design

type BasisLike = Basis | tuple[Basis, ...] | None


def stages(basis: BasisLike) -> tuple[Basis, ...]:
    """The bases to apply, in order. A list is taken as a tuple."""
    if basis is None:
        return ()
    chain = tuple(basis) if isinstance(basis, tuple | list) else (basis,)
    for stage in chain:
        if not isinstance(stage, Basis):
            raise TypeError(
                f"basis must be a Basis, a tuple of them or None, but it holds {stage!r}. "
                + _remedy(stage)
            )
    return chain


def _remedy(stage: object) -> str:
    if isinstance(stage, type) and issubclass(stage, Basis):
        return f"That is a class: make an instance, {stage.__name__}(...)."
    if isinstance(stage, tuple | list) or stage is None:
        return "Write the stages as one flat tuple, without None."
    if callable(stage):
        return "Wrap a function fn(params, x) as jp.bases.Custom(fn, params)."
    return "Choose one from jp.bases, such as jp.bases.Polynomial(3)."


def place_chain(basis: BasisLike, x: Float[Array, "N D"], weights: Float[Array, " N"]) -> BasisLike:
    """`basis` with each stage placed on the features of the stages before it."""
    chain = list(stages(basis))
    applied = 0  # Features are computed only as far as some stage needs them.
    for i, stage in enumerate(chain):
        if stage.is_placed:
            continue
        x, applied = chain_features(tuple(chain[applied:i]), x), i
        chain[i] = stage.place(x, weights)
        if not isinstance(chain[i], Basis):
            raise TypeError(
                f"{type(stage).__name__}.place returned {chain[i]!r}. It must return the placed "
                "basis, as self.updated(field=value) does."
            )
    if basis is None:
        return None
    return chain[0] if isinstance(basis, Basis) else type(basis)(chain)


def chain_features(basis: BasisLike, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
    """The design matrix of a placed `basis`, in the dtype of `x`."""
    for stage in stages(basis):
        x = design(stage, x)
    return x


def chain_size(basis: BasisLike, num_inputs: int) -> int:
    """The number of columns of the design matrix."""
    for stage in stages(basis):
        num_inputs = stage.size(num_inputs)
    return num_inputs


def chain_names(basis: BasisLike, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """A name for each column of the design matrix."""
    for stage in stages(basis):
        inputs = stage.names(tuple(inputs))
    return tuple(inputs)
