"""All that a Gaussian likelihood needs of any number of rows, in a fixed size."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxprml.arrays import dot, epsilon, finite_where_absent, ratio
from jaxprml.bases import BasisLike
from jaxprml.inputs import Data
from jaxprml.models.condensed import Condensed
from jaxprml.models.frame import Extent, Frame, Tail, mean_row
from jaxprml.models.linear import Linear
from jaxprml.models.setup import polynomial_frame
from jaxprml.models.streaming.forgetting import Forgetting
from jaxprml.pytree import Record
from jaxprml.solvers.reduced import Reduced


class Digest(Record):
    """The rows [1, features - center] and t - level, reduced.

    The frame follows the rows as they come, so that none loses digits to a frame that was chosen
    before it was seen.
    """

    rows: Reduced
    frame: Frame
    level: Float[Array, " K"]
    #: The total weight, and what it would be if nothing were forgotten.
    count: Array
    elapsed: Array
    #: The most joins that a row has been through. Each rounds it.
    depth: Array
    #: The least and the largest value of each input, where these are needed to check it.
    bounds: Float[Array, "2 D"]
    extent: Extent | None
    #: With forgetting: the last row of x, and the weight on which each feature differs from that.
    last: Float[Any, " D"] = None
    changed: Float[Any, " M"] = None

    @classmethod
    def of(cls, basis: BasisLike, data: Data, forgetting: Forgetting | None) -> "Digest":
        """The digest of one block of rows."""
        x, t, given = data.x, data.t.reshape(len(data.t), -1), data.frequencies
        weights = forgetting.applied(given) if forgetting else given
        extent = Extent.of(basis, x, weights)
        frame = _frame_around(extent)
        features = frame.features(basis, x)
        features = finite_where_absent(features, given) if basis else features
        share = ratio(weights, jnp.sum(weights))
        center, level = lax.stop_gradient((mean_row(features, share), mean_row(t, share)))
        frame = frame.updated(center=center)
        rows = Reduced.of(frame.design(features, True), t - level[None], weights)
        latest = len(x) - 1 - jnp.argmax(given[::-1] > 0)
        last = lax.stop_gradient(x[latest])
        bounds = jnp.stack([last, last])
        if basis or x.dtype == jnp.float32:  # Otherwise nothing can be wrong that the sums miss.
            seen = lax.stop_gradient(jnp.where(given[:, None] > 0, x, last[None]))
            bounds = jnp.stack([jnp.min(seen, axis=0), jnp.max(seen, axis=0)])
        counts = jnp.sum(weights), jnp.sum(given), jnp.ones_like(given[0])
        digest = cls(rows, frame, level, *counts, bounds, extent)
        if not forgetting:
            return digest
        differs = (features != features[latest][None]).astype(x.dtype)
        return digest.updated(last=last, changed=lax.stop_gradient(dot(weights, differs)))

    @property
    def is_finite(self) -> Bool[Array, ""]:
        """False if any row held NaN or infinity."""
        parts = self.rows.design, self.rows.t, self.bounds, self.count
        return jnp.stack([jnp.isfinite(part).all() for part in parts]).all()

    def followed_by(self, later: "Digest", basis: BasisLike, forgetting: Any) -> "Digest":
        """The digest of these rows and then the `later` ones."""
        first = self._discounted(forgetting.after(later.elapsed)) if forgetting else self
        counts = lax.stop_gradient(jnp.stack([first.count, later.count]))
        share = ratio(counts, jnp.sum(counts))
        extent = _pooled_extent(basis, first.extent, later.extent, share)
        parts = [part._remapped(basis, _frame_around(extent)) for part in (first, later)]
        center = mean_row(jnp.stack([part._center for part in parts]), share)
        level = mean_row(jnp.stack([part.level for part in parts]), share)
        first, later = (part._recentred(center, level) for part in parts)
        ends = jnp.where(first.elapsed > 0, first.bounds, later.bounds)
        ends = jnp.vstack([ends, jnp.where(later.elapsed > 0, later.bounds, first.bounds)])
        joined = first.updated(
            rows=first.rows.joined(later.rows),
            count=first.count + later.count,
            elapsed=first.elapsed + later.elapsed,
            depth=jnp.maximum(first.depth, later.depth) + 1,
            bounds=jnp.stack([jnp.min(ends, axis=0), jnp.max(ends, axis=0)]),
            extent=extent,
        )
        if not forgetting:
            return joined
        last = jnp.where(later.elapsed > 0, later.last, first.last)
        before, now = first.frame.features(basis, jnp.stack([first.last, last]))
        changed = jnp.where(before == now, first.changed, counts[0]) + later.changed
        return joined.updated(last=last, changed=changed)

    def condensed(self, model: Linear, flat: bool) -> Condensed:
        """The rows in the frame that a batch fit of `model` would choose."""
        frame = polynomial_frame(model, self.extent, self.count)
        digest = self._without_idle_features(model.basis)._remapped(model.basis, frame)
        rows = digest.rows.without_rounding(self.depth)
        center = digest._center if model.intercept is True else None
        taken = jnp.zeros_like(digest._center) if model.intercept is True else digest._center
        rows = rows.shifted(jnp.pad(taken, (1, 0)), digest.level)
        if not model.intercept:
            rows = rows.times(jnp.eye(len(taken) + 1, dtype=taken.dtype)[:, 1:])
        return Condensed.of(rows, frame.updated(center=center), self.count, self.bounds, flat)

    @property
    def _center(self) -> Float[Array, " M"]:
        assert self.frame.center is not None
        return self.frame.center

    def _discounted(self, factor: Array) -> "Digest":
        changed = lax.stop_gradient(factor * self.changed)
        return self.updated(
            rows=self.rows.weighted(factor), count=factor * self.count, changed=changed
        )

    def _recentred(self, center: Array, level: Array) -> "Digest":
        rows = self.rows.shifted(jnp.pad(self._center - center, (1, 0)), self.level - level)
        return self.updated(rows=rows, frame=self.frame.updated(center=center), level=level)

    def _remapped(self, basis: BasisLike, frame: Frame) -> "Digest":
        """With the monomials of another frame, or with the basis's own features."""
        old, tail = self.frame, Tail.of(basis)
        if tail is None or old.origin is None or old.scale is None:
            return self
        origin: Any = 0 if frame.origin is None else frame.origin
        scale: Any = 1 if frame.scale is None else frame.scale
        matrix = tail.polynomial.change_of_variables(
            (origin - old.origin) / old.scale, scale / old.scale
        )
        if tail.standardize and frame.origin is None:
            matrix @= tail.standardize.raw_coefficients(jnp.eye(len(matrix), dtype=matrix.dtype))
        # The constant part of the new features goes to the centre, and not into the rows.
        center = lax.stop_gradient(matrix[0, 1:] + self._center @ matrix[1:, 1:])
        moved = matrix.at[0, 1:].add(self._center @ matrix[1:, 1:] - center)
        return self.updated(rows=self.rows.times(moved), frame=frame.updated(center=center))

    def _without_idle_features(self, basis: BasisLike) -> "Digest":
        """A feature that has changed only in forgotten rows is constant. What is left is noise."""
        if self.last is None:
            return self
        eps = epsilon(self.last)
        idle = self.changed < eps * jnp.minimum(self.count, eps**-0.5)
        center = jnp.where(idle, self.frame.features(basis, self.last[None])[0], self._center)
        kept = jnp.pad(~idle, (1, 0), constant_values=True).astype(center.dtype)
        return self.updated(
            rows=self.rows.times(jnp.diag(kept)), frame=self.frame.updated(center=center)
        )


def _frame_around(extent: Extent | None) -> Frame:
    return Frame() if extent is None else Frame(None, *extent.mapping())


def _pooled_extent(basis: BasisLike, a: Any, b: Any, share: Array) -> Extent | None:
    """Its spread is a mean of such high powers that no weighted monomial can overflow."""
    if not (tail := Tail.of(basis)):
        return None
    means, power = jnp.stack([a.mean, b.mean]), 2 * tail.polynomial.degree
    mean = mean_row(means, share)
    reach = jnp.maximum(jnp.stack([a.spread, b.spread]), jnp.abs(means - mean[None]))
    reach *= share[:, None] ** (1 / power)
    top = jnp.max(reach, axis=0)
    return Extent(mean, top * jnp.sum(ratio(reach, top[None]) ** power, axis=0) ** (1 / power))
