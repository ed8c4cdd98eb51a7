"""Monomials, and how their coefficients change when the inputs are shifted and scaled."""

import collections
import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxprml.arrays import take
from jaxprml.bases import fields
from jaxprml.bases.base import Basis
from jaxprml.pytree import static

# A monomial as (input, exponent) pairs in the order of the inputs. The constant has none.
type _Monomial = tuple[tuple[int, int], ...]

# Merely listing more monomials than this would take minutes and gigabytes.
_MAX_SIZE = 5_000_000


class Polynomial(Basis):
    """Every `prod_d x[d]**k[d]` with `1 <= sum(k) <= degree`: (N, D) to (N, M).

    M is `comb(D + degree, degree) - 1`, so degree 0 has no columns. Lower degrees come first.

    >>> basis = jp.bases.Polynomial(2)
    >>> basis.names(("a", "b"))
    ('a', 'b', 'a^2', 'a b', 'b^2')
    >>> print(basis([[2, 3]]))
    [[2. 3. 4. 6. 9.]]
    """

    degree: int = static()

    def __post_init__(self) -> None:
        super().__post_init__()
        fields.set_integer(self, "degree", minimum=0)

    def features(self, x: Float[Array, "N D"]) -> Float[Array, "N M"]:
        values: Array = _evaluate(x, self.degree)
        return values

    def size(self, num_inputs: int) -> int:
        return math.comb(num_inputs + self.degree, self.degree) - 1

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        if self.degree == 0:
            return ()
        factors = [f"({name})" if " " in name or "^" in name else name for name in inputs]
        products = [
            " ".join(factors[d] if k == 1 else f"{factors[d]}^{k}" for d, k in monomial)
            for monomial in _monomials(len(inputs), self.degree)[1 + len(inputs) :]
        ]
        return (*inputs, *products)

    def change_of_variables(
        self, center: Float[Array, " D"], scale: Float[Array, " D"]
    ) -> Float[Array, "M+1 M+1"]:
        """The upper triangular T that takes coefficients on mapped inputs to those on raw ones.

        With the constant term first, `[1, features((x - center) / scale)] @ u` equals
        `[1, features(x)] @ (T @ u)`.

        >>> print(jp.bases.Polynomial(2).change_of_variables(jnp.array([3.0]), jnp.ones(1))[:, 2])
        [ 9. -6.  1.]
        """
        # The binomial theorem on x / scale - center / scale: each term is a multiple of a monomial
        # in 1 / scale, which goes with x, and of a monomial in the shift.
        rows, columns, rests, multiples = _expansion(len(center), self.degree)
        values = self.features(jnp.stack([1 / scale, -center / scale]))
        slopes, shifts = jnp.pad(values, ((0, 0), (1, 0)), constant_values=1)
        terms = jnp.asarray(multiples, values.dtype) * take(slopes, rows) * take(shifts, rests)
        matrix = jnp.zeros((len(slopes), len(slopes)), values.dtype)
        return matrix.at[rows, columns].set(terms, unique_indices=True, wrap_negative_indices=False)


@functools.partial(jax.jit, static_argnames="degree")
def _evaluate(x: Float[Array, "N D"], degree: int) -> Float[Array, "N M"]:
    num_rows, num_inputs = x.shape
    if degree <= 1 or num_inputs == 0:
        return x if degree else x[:, :0]
    if num_inputs == 1:
        return _powers(x, np.arange(1, degree + 1))[:, 0]
    table = _powers(x, np.arange(degree + 1)).reshape(num_rows, num_inputs * (degree + 1))
    # A monomial has at most min(D, degree) factors. Column 0 of the table, all ones, fills up.
    monomials = _monomials(num_inputs, degree)[1:]
    factors = ([d * (degree + 1) + k for d, k in monomial] for monomial in monomials)
    slots = itertools.zip_longest(*factors, fillvalue=0)
    # Picked entry by entry, which XLA fuses. It would copy whole columns, and then transpose them.
    table, pick = lax.optimization_barrier(table), jax.vmap(jax.vmap(take, (None, 0)), (0, None))
    return functools.reduce(jnp.multiply, [pick(table, np.array(slot)) for slot in slots])


def _powers(x: Float[Array, "N D"], exponents: Int[np.ndarray, " K"]) -> Float[Array, "N D K"]:
    """Powers by repeated squaring: few operations and, unlike `**`, finite derivatives at 0."""
    base, factors = x[..., None], []
    for bit in range(int(exponents.max()).bit_length()):
        base = base * base if bit else base
        factors.append(jnp.where((exponents[None, None] >> bit) % 2 == 1, base, 1))
    return functools.reduce(jnp.multiply, factors)


@functools.lru_cache(maxsize=32)
def _monomials(num_inputs: int, degree: int) -> tuple[_Monomial, ...]:
    """All monomials in graded order, from the constant on."""
    if (size := Polynomial(degree).size(num_inputs)) > _MAX_SIZE:
        raise ValueError(
            f"Polynomial.degree {degree} on {num_inputs} inputs gives {size:,} basis functions, "
            "too many to compute. Lower the degree, or use fewer inputs."
        )
    return tuple(
        tuple(collections.Counter(inputs).items())
        for total in range(degree + 1)
        for inputs in itertools.combinations_with_replacement(range(num_inputs), total)
    )


@functools.lru_cache(maxsize=32)
def _expansion(num_inputs: int, degree: int) -> tuple[np.ndarray, ...]:
    """Each way to split a monomial in two: the part, the whole, the rest and the multiplicity."""
    index = {monomial: j for j, monomial in enumerate(_monomials(num_inputs, degree))}
    terms = []
    for whole, column in index.items():
        for split in itertools.product(*([(d, k, i) for i in range(k + 1)] for d, k in whole)):
            part = tuple((d, i) for d, _, i in split if i)
            rest = tuple((d, k - i) for d, k, i in split if i < k)
            multiple = math.prod(math.comb(k, i) for _, k, i in split)
            terms.append((index[part], column, index[rest], float(multiple)))
    return tuple(np.array(values) for values in zip(*terms, strict=True))
