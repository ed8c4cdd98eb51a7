"""The objective of a linear model in extended precision, and a search for a better point."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stress.data import Rows
from stress.verdict import NULL, unit_columns

# A loss maps (N, K) outputs and (N,) targets to (N,) values that are 0 for a perfect fit,
# (N, K) slopes, and (N, K, K) square roots of the curvature.
type Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def huber(delta: float) -> Loss:
    """Huber's loss, which is the Gaussian's if `delta` is infinite."""

    def loss(f, t):
        residual = f - t[:, None]
        slope = np.clip(residual, -delta, delta)
        return (slope * (residual - slope / 2))[:, 0], slope, 1.0 * (slope == residual)[:, None]

    return loss


def poisson(f, t):
    mean, t = np.exp(np.minimum(f, 5000)), t[:, None]
    excess = np.minimum(f, 5000) - np.log(np.where(t > 0, t, 1))
    value = np.where(t > 0, t * (np.expm1(excess) - excess), mean)
    return value[:, 0], mean - t, np.sqrt(mean)[:, None]


def softmax(f, t):
    own = np.arange(f.shape[1]) == t[:, None]
    f = f - f[own][:, None]
    value = np.logaddexp.reduce(f, axis=1)
    p = np.exp(f - value[:, None])
    slope = np.where(own, np.expm1(-value)[:, None], p)
    return value, slope, np.sqrt(p)[:, :, None] * (np.eye(f.shape[1]) - p[:, None])


def logistic(f, t):
    value, slope, _ = softmax(np.pad(f, ((0, 0), (1, 0))), t)
    root = np.exp(-(np.logaddexp(0, f) + np.logaddexp(0, -f)) / 2)
    return value, slope[:, 1:], root[:, None]


class Penalty(NamedTuple):
    """sum(kink * |w| + lam * |w|**q) / 2."""

    kink: float = 0.0
    lam: float = 0.0
    q: float = 2.0

    def each(self, w: np.ndarray) -> np.ndarray:
        return (self.kink * np.abs(w) + self.lam * np.abs(w) ** self.q) / 2

    def derivatives(self, w: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Slopes on the side of `signs`, and curvatures."""
        stiffness = self.lam * self.q / 2 * np.where(w == 0, 1, np.abs(w)) ** (self.q - 2)
        return self.kink / 2 * signs + stiffness * w, stiffness * abs(self.q - 1)


class Objective:
    """A function of the move from an answer. The first row of a move is the centred intercept's."""

    def __init__(self, rows: Rows, loss: Loss, penalty: Penalty, coef, intercept) -> None:
        self.rows, self.loss, self.penalty = rows, loss, penalty
        self.coef, self.f = coef, rows.x @ coef + intercept
        self.design = np.pad(rows.centred(), ((0, 0), (1, 0)), constant_values=1)
        self.still = np.zeros((len(coef) + 1, coef.shape[1]), np.longdouble)

    def __call__(self, move: np.ndarray) -> np.longdouble:
        losses = self.loss(self.f + self.design @ move, self.rows.t)[0]
        return self.rows.weights @ losses + self.penalty.each(self.coef + move[1:]).sum()

    def gain_by_newton(self) -> np.longdouble:
        """How far an active-set Newton method, started at the answer, lowers the objective."""
        move, start = self.still, self(self.still)
        value, entering = start, False
        for _ in range(60):
            move, last = self._step(move, value, entering), value
            value = self(move)
            stalled = last - value <= 1e-15 * start
            if stalled and (entering or not self.penalty.kink):
                break
            entering = stalled
        return start - value

    def gain_by_one_coefficient(self) -> np.longdouble:
        """The most that any one coefficient can gain, for the Gaussian's loss and any penalty."""
        x, weights, coef = self.design[:, 1:], self.rows.weights, self.coef[:, 0]
        squares, pull = weights @ x**2, (weights * (self.rows.t - self.f[:, 0])) @ x
        fractions = np.concatenate([[0], np.geomspace(1e-12, 1, 100), np.linspace(0, 1, 100)])
        trials = fractions[:, None] * (coef + pull / np.where(squares > 0, squares, 1))
        moves, each = trials - coef, self.penalty.each
        return np.max(moves * (pull - squares * moves / 2) + each(coef) - each(trials))

    def _step(self, move: np.ndarray, value: np.longdouble, entering: bool) -> np.ndarray:
        weights, penalty, coef = self.rows.weights, self.penalty, self.coef + move[1:]
        _, slopes, roots = self.loss(self.f + self.design @ move, self.rows.t)
        gradient = self.design.T @ (weights[:, None] * slopes)
        signs = np.sign(coef)
        if entering:
            excess = np.where(coef == 0, np.abs(gradient[1:]) - penalty.kink / 2, 0)
            signs = np.where((excess == excess.max()) & (excess > 0), -np.sign(gradient[1:]), signs)
        slope, curvature = penalty.derivatives(coef, signs)
        gradient[1:] += slope
        smooth = not penalty.kink and (penalty.q == 2 or not penalty.lam)
        free = np.pad((signs != 0) | smooth, ((1, 0), (0, 0)), constant_values=True)
        root = np.einsum("n,np,njk->njpk", np.sqrt(weights), self.design, roots)[..., free]
        stiffness = np.diag(np.sqrt(np.pad(curvature, ((1, 0), (0, 0)))[free]))
        root, norms = unit_columns(np.vstack([root.reshape(-1, free.sum()), stiffness]))
        _, values, axes = np.linalg.svd(root, full_matrices=False)
        direction = self.still.copy()
        pulls, floor = axes @ (gradient[free] / norms), NULL * values[0]
        # Columns that differ only by rounding count as dependent, so that is no way down.
        pulls[(values < floor) & (np.abs(pulls) < 2 * floor * np.sqrt(value))] = 0
        direction[free] = -(pulls / (values**2 + 1e-26)) @ axes / norms

        crosses = (coef * direction[1:] < 0) & (penalty.kink > 0)
        reach = np.where(crosses, -coef / np.where(crosses, direction[1:], 1), np.inf)
        length = min(1, reach.min())
        while -length * np.sum(gradient * direction) > 1e-17 * value:
            trial = move + length * direction
            trial[1:] = np.where(reach <= length, -self.coef, trial[1:])
            if self(trial) < value:
                return trial
            length /= 4
        return move
