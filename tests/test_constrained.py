"""`jp.constrained` against PRML's examples, SciPy, duality and finite differences."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import assert_close
from jax import lax
from numpy.testing import assert_allclose
from scipy import optimize, special

import jaxprml as jp
from jaxprml import Status
from jaxprml.constrained import dual_function, lagrangian, minimize

# Most tests share one program: quadratics of 3 variables, each a matrix on (1, a, b, c).
# Row 0 is the objective, and then come 2 equalities and 6 inequalities.
SIZE, EQUALITIES, INEQUALITIES = 3, 2, 6


def quadratics(function):
    """The matrices of (f, [g...], [h...]) = function(a, b, c), padded with idle constraints."""

    def values(x):
        f, g, h = function(*x)
        return np.array([f, *g, *[0] * (EQUALITIES - len(g)), *h, *[-1] * (INEQUALITIES - len(h))])

    axes, origin = np.eye(SIZE), values(np.zeros(SIZE))
    forms = np.zeros((len(origin), SIZE + 1, SIZE + 1))
    forms[:, 0, 0] = origin
    for i, u in enumerate(axes, 1):
        forms[:, 0, i] = (values(u) - values(-u)) / 2
        for j, v in enumerate(axes, 1):
            forms[:, i, j] = (values(u + v) - values(u) - values(v) + origin) / 2
    return forms


def functions(forms):
    def rows(part):
        return lambda x: forms[part] @ jnp.append(1, x) @ jnp.append(1, x)

    constraints = {"equalities": slice(1, 3), "inequalities": slice(3, None)}
    return rows(0), {name: rows(part) for name, part in constraints.items()}


@jax.jit
def solve(forms, x0=(0.0, 0.0, 0.0), strict=True, max_steps=2000):
    f, constraints = functions(forms)
    return minimize(f, x0, **constraints, strict=strict, max_steps=max_steps)


def run(forms, x0=(0, 0, 0), strict=True, max_steps=2000, dtype=float):
    return jax.device_get(solve(forms.astype(dtype), np.array(x0, dtype), strict, max_steps))


def random_convex(seed):
    rng = np.random.default_rng(seed)
    forms = np.zeros((1 + EQUALITIES + INEQUALITIES, SIZE + 1, SIZE + 1))
    roots = rng.normal(size=(len(forms), SIZE, SIZE))
    curved = np.array([1, 0, 0, 1, 1, 0, 0, 0, 0])[:, None, None]
    forms[:, 1:, 1:] = curved * roots @ roots.mT / 4
    forms[:, 0, 1:] = rng.normal(size=(len(forms), SIZE))
    forms[0, 0, 1:] *= 5
    forms[2], forms[3:, 0, 0] = 0, -rng.uniform(0.2, 1, INEQUALITIES)
    return forms


# name: the problem, a start, the minimum, and the leading entries of the minimiser.
SOLVABLE = {
    "circle": (lambda a, b, c: (a + b, [a * a + b * b - 2], []), [0, 0, 0], -2, [-1, -1]),
    "from the maximum": (lambda a, b, c: (a + b, [a * a + b * b - 2], []), [1, 1, 0], -2, [-1, -1]),
    "linear program": (
        lambda a, b, c: (-3 * a - 5 * b, [], [a - 4, 2 * b - 12, 3 * a + 2 * b - 18, -a, -b]),
        *([0, 0, 0], -36, [2, 6]),
    ),
    "degenerate vertex": (
        lambda a, b, c: (-a - b, [], [a - 1, b - 1, a + b - 2, 2 * a + b - 3, -a, -b]),
        *([0, 0, 0], -2, [1, 1]),
    ),
    "a whole face": (lambda a, b, c: (-a - b, [], [a + b - 2, -a, -b]), [0, 0, 0], -2, []),
    "redundant": (
        lambda a, b, c: (a * a + b * b, [a + b - 1, 2 * a + 2 * b - 2], [1 - a - b, 0.5 - a]),
        *([0, 0, 0], 0.5, [0.5, 0.5]),
    ),
    "no interior": (lambda a, b, c: ((a - 3) ** 2, [], [a - 1, 1 - a]), [0, 0, 0], 4, [1]),
    "weakly active": (
        lambda a, b, c: (a * a + (b - 1) ** 2, [], [-a, b - 1]),
        [3, -2, 0],
        0,
        [0, 1],
    ),
    "concave, right": (lambda a, b, c: (-a * a, [], [-a, a - 1]), [0, 0, 0], -1, [1]),
    "concave, left": (lambda a, b, c: (-a * a, [], [a, -a - 1]), [0, 0, 0], -1, [-1]),
    "epigraph": (
        lambda a, b, c: (b, [], [(a - 1) ** 2 - b, (a + 1) ** 2 - b]),
        *([0, 0, 0], 1, [0, 1]),
    ),
    "far start": (
        lambda a, b, c: ((a - 1) ** 2 + (b + 0.25) ** 2, [], [-b, a - 0.75]),
        *([1e6, 1e6, 0], 0.125, [0.75, 0]),
    ),
    "no objective": (lambda a, b, c: (0, [a * a + b * b - 1], [a - b]), [2, 1, 0], 0, []),
}
INFEASIBLE = {
    "bounds": lambda a, b, c: (a * a, [], [1 - a, a]),
    "narrowly": lambda a, b, c: (a * a, [], [1.001 - a, a - 1]),
    "equalities": lambda a, b, c: (a * a, [a + b - 1, a + b - 2], []),
    "no root": lambda a, b, c: (a + b * b, [a * a + 1], []),
    "disc and plane": lambda a, b, c: (a + b, [], [a * a + b * b - 1, 3 - a - b]),
    "and falling": lambda a, b, c: (-a, [], [1 - a + b, a - b]),
    "constant": lambda a, b, c: (a * a, [], [1]),
}
UNBOUNDED = {
    "cone": lambda a, b, c: (-a - b, [], [a - b - 1, -a, -b]),
    "line": lambda a, b, c: (-a, [a - 3 * b - 1], []),
    "valley": lambda a, b, c: (a + (a - b) ** 2, [], []),
    "saddle": lambda a, b, c: (a * a - b * b, [], [1 - a]),
}
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def test_prml_e5():
    # PRML maximises 1 - x1² - x2² on x1 + x2 = 1, and finds (1/2, 1/2) with λ = 1.
    best = run(quadratics(lambda a, b, c: (a * a + b * b - 1, [1 - a - b], [])))
    assert_close(best.x[:2], [0.5, 0.5], 1e-14)
    assert_close(best.equality_multipliers, [1, 0], 1e-14)
    assert_close(best.value, -0.5, 1e-14)


@pytest.mark.parametrize(("bound", "multiplier"), [(1, 1), (0, 0), (-1, 0)])
def test_an_inequality_is_active_or_has_no_multiplier(bound, multiplier):
    best = run(quadratics(lambda a, b, c: (a * a + b * b - 1, [], [bound - a - b])), [2, 1, 0])
    assert_allclose(best.x[:2], multiplier / 2, atol=1e-14)
    assert_allclose(best.inequality_multipliers[0], multiplier, atol=1e-14)
    assert best.active.tolist() == [bound >= 0] + [False] * 5
    assert np.all(best.inequality_multipliers[~best.active] == 0)


@each_dtype
@pytest.mark.parametrize("name", SOLVABLE)
@pytest.mark.parametrize("bend", [0, 1])
def test_known_minima_in_any_units(bend, name, dtype):
    function, x0, value, x = SOLVABLE[name]
    forms, rng, atol = quadratics(function), np.random.default_rng(0), 100 * np.finfo(dtype).eps
    # Unless c² is added, no minimum is isolated, and the careful method gives every answer.
    forms[0, 3, 3] = bend
    for decades in [0] + [np.finfo(dtype).precision // 2] * 4:
        rows, unit = (10 ** rng.uniform(-decades, decades, n) for n in (len(forms), SIZE))
        columns = np.append(1, 1 / unit)
        scaled = forms * rows[:, None, None] * np.outer(columns, columns)
        best = run(scaled, x0 * unit, dtype=dtype)
        assert best.ok
        assert best.x.dtype == best.value.dtype == dtype
        assert_allclose(best.value / rows[0], value, atol, atol)
        assert_allclose((best.x / unit)[: len(x)], x, atol, atol)
        # The KKT conditions, in the original units.
        z = np.append(1, best.x / unit)
        weights = np.r_[1, best.equality_multipliers, best.inequality_multipliers] * rows / rows[0]
        assert_allclose((weights @ ((forms + forms.mT) @ z))[1:], 0, atol=10 * atol)
        assert np.all(weights[3:] >= 0)
        assert np.all(forms[1:] @ z @ z <= 10 * atol)


def test_offsets_do_not_matter():
    forms = random_convex(0)
    best, shift = run(forms), np.eye(SIZE + 1)
    shift[1:, 0] = -np.array([300, -100, 0.5])
    moved = shift.T @ forms @ shift
    moved[0, 0, 0] += 1e12
    assert_close(run(moved, -shift[1:, 0]).x + shift[1:, 0], best.x, 1e-9)


@each_dtype
@pytest.mark.parametrize("name", INFEASIBLE | UNBOUNDED)
def test_no_optimum_is_reported(name, dtype):
    forms = quadratics((INFEASIBLE | UNBOUNDED)[name])
    best = run(forms, dtype=dtype)
    assert best.status == Status.NO_OPTIMUM
    assert best.infeasible == (name in INFEASIBLE)
    assert np.isnan([best.value, *best.x]).all()
    assert np.isfinite(run(forms, strict=False, dtype=dtype).x).all()


@pytest.mark.parametrize("gap", [1e-3, 1e-2])
def test_a_far_start_does_not_excuse_constraints_that_disagree(gap):
    forms = quadratics(lambda a, b, c: (a * a + b * b + c * c, [], [1 + gap - a - b, a + b - 1]))
    assert not run(forms, [2e3, -1e3, 3e3], dtype=np.float32).ok


@pytest.mark.parametrize("x0", [[0, 0, 0], [3, -1, 2], [2e3, -1e3, 3e3]])
def test_float32_constraints_must_agree_to_its_tolerance(x0):
    def between(gap):
        return quadratics(lambda a, b, c: ((a - 9) ** 2 + b * b, [], [1 + gap - a - b, a + b - 1]))

    assert run(between(0), x0, dtype=np.float32).ok
    assert not run(between(2e-4), x0, dtype=np.float32).ok


def test_a_nearly_flat_direction_costs_float32_no_more_than_its_condition():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        axes, target = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0], rng.normal(size=SIZE)
        forms = quadratics(lambda a, b, c: (0, [], []))
        forms[0, 1:, 1:] = hessian = (axes * [1, 0.1, 5e-4] @ axes.T).astype(np.float32)
        forms[0, 0, 1:] = slope = (hessian @ target).astype(np.float32)
        exact = np.linalg.solve(forms[0, 1:, 1:] + hessian.T, -slope)
        assert_close(run(forms, dtype=np.float32).x, exact, 2e3 * np.finfo(np.float32).eps / 2)


@jax.jit
def least_squares(a, b, x0):
    return minimize(lambda x: jnp.sum((a @ x - b) ** 2), x0, strict=False)


def float32_valleys(singular_values):
    """Each minimum of a few random problems, its error in x, and its excess in f."""
    for seed in range(40):
        rng = np.random.default_rng(seed)
        left, right = (np.linalg.qr(rng.normal(size=(rows, 6)))[0] for rows in (12, 6))
        a = left * singular_values @ right
        b = a @ rng.normal(size=6) + rng.choice([1e-3, 0.3]) * rng.normal(size=12)
        a, b, x0 = (v.astype(np.float32) for v in (a, b, 10 * rng.normal(size=6)))
        best = jax.device_get(least_squares(a, b, x0))
        a = a.astype(float)
        exact = np.linalg.lstsq(a, b, rcond=1e-6)[0]
        excess = np.sum((a @ best.x - b) ** 2) - np.sum((a @ exact - b) ** 2)
        yield best, np.abs(best.x - exact).max() / np.abs(exact).max(), excess


@pytest.mark.parametrize("condition", [30, 2e3, 1e4])
def test_curvatures_that_fade_into_rounding_give_no_wrong_minimiser(condition):
    for best, error, _ in float32_valleys(np.geomspace(1, 1 / condition, 6)):
        assert best.status == Status.CONVERGED or condition > 30
        assert best.status == Status.ILL_CONDITIONED or error < 1e-2


@pytest.mark.parametrize("weakest", [0, 1e-4, 3e-4])
def test_a_valley_that_still_falls_is_told_from_a_flat_one(weakest):
    for best, _, excess in float32_valleys([1, 0.8, 0.5, 0.3, weakest, weakest]):
        assert best.status == Status.CONVERGED or weakest > 0
        assert best.status == Status.ILL_CONDITIONED or excess < 1e-4


def test_other_failures_are_reported():
    short = run(random_convex(0), max_steps=2)
    assert (short.status, short.steps, short.infeasible) == (Status.MAX_STEPS, 2, False)
    assert run(random_convex(0), [0, np.nan, 0]).status == Status.INVALID_INPUT
    # The only feasible point has no multiplier.
    assert run(quadratics(lambda a, b, c: (a, [], [a * a]))).status == Status.ILL_CONDITIONED


@pytest.mark.parametrize("seed", range(10))
def test_agrees_with_scipy(seed):
    forms = random_convex(seed)

    def rows(part, sign=1):
        return lambda x: sign * forms[part] @ np.append(1, x) @ np.append(1, x)

    constraints = [{"type": "eq", "fun": rows(1)}, {"type": "ineq", "fun": rows(slice(3, 9), -1)}]
    peer = optimize.minimize(
        rows(0), np.zeros(SIZE), method="SLSQP", jac="3-point", constraints=constraints, tol=1e-13
    )
    best = run(forms)
    assert_close(best.x, peer.x, 1e-6)
    assert_close(best.value, peer.fun, 1e-8)
    assert best.kkt_residual < 1e-14
    assert best.steps <= 10


@jax.jit
def dual(forms, lam, mu):
    f, constraints = functions(forms)
    q = dual_function(f, np.zeros(SIZE), **constraints)
    return jax.value_and_grad(q, (0, 1))(lam, mu)


@pytest.mark.parametrize("seed", range(5))
def test_weak_and_strong_duality(seed):
    forms, rng = random_convex(seed), np.random.default_rng(seed)
    best = run(forms)
    for _ in range(10):
        lam, mu = rng.normal(size=EQUALITIES), rng.exponential(size=INEQUALITIES)
        value, slopes = dual(forms, lam, mu)
        assert value < best.value
        form = np.tensordot(np.r_[1, lam, mu], forms + forms.mT, 1) / 2
        z = np.append(1, -np.linalg.solve(form[1:, 1:], form[0, 1:]))
        assert_close(value, z @ form @ z, 1e-12)
        assert_close(np.concatenate(slopes), forms[1:] @ z @ z, 1e-12)
    value, _ = dual(forms, best.equality_multipliers, best.inequality_multipliers)
    assert_close(value, best.value, 1e-12)


def test_the_dual_of_a_concave_problem_leaves_a_gap():
    # -a² on [0, 1] has the minimum -1, but its Lagrangian is unbounded at any multipliers.
    forms = quadratics(SOLVABLE["concave, right"][0])
    value, (_, slopes) = dual(forms, np.zeros(EQUALITIES), np.ones(INEQUALITIES))
    assert value == -np.inf
    assert np.isnan(slopes).all()


def test_a_bounded_lagrangian_without_a_minimum_is_not_minus_infinity():
    q = dual_function(lambda x: jnp.exp(-x), 0.0, inequalities=lambda x: x - 1)
    assert_close(q(inequality_multipliers=[1.0]), 0)
    with pytest.raises(jp.FitError, match="NO_OPTIMUM"):
        q(inequality_multipliers=[0.0])
    assert q(inequality_multipliers=[-1.0]) == -np.inf


@each_dtype
def test_only_a_fall_that_keeps_its_pace_gives_minus_infinity(dtype):
    bounded = [lambda x: 1 / x, lambda x: x**-0.5, lambda x: 1 + jnp.exp(-40 * x)]
    unbounded = [lambda x: -jnp.log(x), lambda x: -x, lambda x: -jnp.exp(x)]

    @jax.jit
    def dual(index):
        def f(x):
            return lax.switch(index, bounded + unbounded, x[0]) + 1000 * (x[1] - 2) ** 2

        return dual_function(f, np.ones(2, dtype))()

    assert not any(dual(index) == -np.inf for index in range(3))
    assert all(dual(index) == -np.inf for index in range(3, 6))


def test_a_valley_that_falls_in_any_direction_gives_minus_infinity():
    @jax.jit
    def dual(tilt):
        return dual_function(lambda x: (x[0] - tilt * x[1]) ** 2 + x[1] / 2, np.zeros(2))()

    assert all(dual(tilt) == -np.inf for tilt in (0.0, 0.005, 1.0))


def test_a_minimum_within_another_s_objective():
    point = np.array([1.0, 2.0, 4.0])

    def outer(level):
        # The nearest point whose entries sum to `level` is point + (level - 7) / 3.
        inner = minimize(
            lambda x: jnp.sum((x - point) ** 2), np.zeros(3), equalities=lambda x: x.sum() - level
        )
        return inner.value + inner.x[0] ** 2

    best = minimize(outer, 0.0)  # Of (level - 7)² / 3 + (level - 4)² / 9.
    assert_close([best.x, best.value], [6.25, 0.75], 1e-12)


def test_the_lagrangian_is_the_weighted_sum():
    function = lagrangian(
        lambda x: x @ x, equalities=lambda x: x[0] - 3, inequalities=[jnp.sum, lambda x: x - 5]
    )
    assert function([1, 2], 10, [1, 0, 2]) == 5 - 20 + 3 - 6
    with pytest.raises(ValueError, match="inequality_multipliers must have one entry for each"):
        function([1, 2], 10)


def test_the_svm_dual_closes_its_gap():
    t = np.tile([1.0, -1], 15)
    x = np.random.default_rng(0).normal(size=(30, 2)) + 0.6 * t[:, None]

    @jax.jit
    def fit(c):
        return minimize(
            lambda a: jnp.sum(((a * t) @ x) ** 2) / 2 - jnp.sum(a),
            np.zeros(30),
            equalities=lambda a: a @ t,
            inequalities=[lambda a: -a, lambda a: a - c],
        )

    for c in [1e-3, 1.0, 1e3]:
        best = jax.device_get(fit(c))
        w = (best.x * t) @ x
        hinge = np.maximum(0, 1 - t * (x @ w + best.equality_multipliers))
        assert_close(-best.value, w @ w / 2 + c * hinge.sum(), 1e-10)
    assert fit(1.0).steps <= 3
    # The classes overlap, so there is no hard margin.
    hard = fit(np.inf)
    assert (hard.status, hard.infeasible) == (Status.NO_OPTIMUM, False)


def test_maximum_entropy_in_a_plain_float32_call():
    # Steps must stay where ln p is defined, and a curvature of 1e13 must not hide other errors.
    energy = np.array([[0, 5], [12, 30]])
    with jax.enable_x64(False):
        best = minimize(
            lambda x: jnp.sum(x["p"] * (jnp.log(x["p"]) + energy)) + (x["z"] - 2) ** 2,
            {"p": np.full((2, 2), 0.25), "z": 0},
            equalities=lambda x: x["p"].sum() - 1,
        )
    assert_allclose(best.x["p"], special.softmax(-energy), rtol=1e-5)
    assert_close(best.x["z"], 2, 1e-6)
    assert best.inequality_multipliers.shape == best.active.shape == (0,)


def hock_schittkowski_71(parameters):
    """`parameters()` gives the squared radius, the least volume and a tilt."""

    def sphere(x):
        return x @ x - parameters()[0]

    return minimize(
        lambda x: x[0] * x[3] * jnp.sum(x[:3]) + parameters()[2] * x[2],
        [1, 5, 5, 1],
        equalities=[sphere, lambda x: parameters()[2] * sphere(x)],  # The second is redundant.
        inequalities=[lambda x: parameters()[1] - jnp.prod(x), lambda x: 1 - x, lambda x: x - 5],
    )


CENTER, STEP = np.array([40.0, 25, 1]), 1e-4


@pytest.fixture(scope="module")
def lanes():
    """HS71 with its derivatives: at `CENTER`, infeasible, invalid, and a step up and down."""
    moves = np.diag(STEP * CENTER)
    table = np.vstack([CENTER, [40, 200, 1], [40, np.nan, 1], CENTER + moves, CENTER - moves])

    def lane(index):  # The functions close over a traced integer too.
        def summaries(extra):
            best = hock_schittkowski_71(lambda: jnp.asarray(table)[index] + extra)
            mixed = best.value + jnp.sum(jnp.sin(best.x)) + best.inequality_multipliers[0] ** 2
            values = jnp.stack([best.value, mixed])
            return values, (values, best)

        def first_order(extra):
            reverse, (values, best) = jax.jacrev(summaries, has_aux=True)(extra)
            return (values, reverse), (values, reverse, best)

        (forward, second), (values, reverse, best) = jax.jacfwd(first_order, has_aux=True)(
            np.zeros(3)
        )
        return {"values": values, "forward": forward, "reverse": reverse, "second": second}, best

    derivatives, best = jax.device_get(jax.jit(jax.vmap(lane))(np.arange(len(table))))
    return SimpleNamespace(**derivatives, best=best)


def test_first_and_second_derivatives(lanes):
    pairs = (
        (lanes.forward, lanes.values),
        (lanes.reverse, lanes.values),
        (lanes.second, lanes.reverse),
    )
    for found, of in pairs:
        expected = np.moveaxis(of[3:6] - of[6:], 0, -1) / (2 * STEP * CENTER)
        assert_allclose(found[0], expected, rtol=1e-6, atol=1e-9, equal_nan=False)


def test_lanes_fail_alone_and_multipliers_are_sensitivities(lanes):
    best = lanes.best
    assert best.status[:3].tolist() == [Status.CONVERGED, Status.NO_OPTIMUM, Status.INVALID_INPUT]
    assert_close(best.value[0], 17.0140173, 1e-8)
    assert_close(best.x[0], [1, 4.7429996, 3.8211500, 1.3794083], 1e-7)
    assert_close(lanes.reverse[0, 0, 1], best.inequality_multipliers[0, 0])
    assert np.isnan([lanes.reverse[1:3, 0, 1], best.value[1:3]]).all()


def one_variable(x0, square=0.0, cubic=0.0, soft=0.0, lower=-np.inf, upper=np.inf):
    """A plain call in float32, where Newton's method soon cannot tell a small slope from 0."""
    with jax.enable_x64(False):
        return minimize(
            lambda x: square * x**2 + cubic * (x - 1) ** 3 + soft * jax.nn.softplus(-x),
            x0,
            inequalities=[lambda x: x - upper, lambda x: lower - x],
        )


def test_an_infeasible_plain_call_raises_with_x64_off():
    with pytest.raises(jp.FitError, match=r"NO_OPTIMUM: .* infeasible"):
        one_variable(0, square=1.0, lower=1.0, upper=0.0)


@pytest.mark.parametrize(("x0", "term"), [(1.001, "cubic"), (3, "cubic"), (0, "soft")])
def test_an_inflection_or_a_level_infinity_is_no_minimum(x0, term):
    with pytest.raises(jp.FitError, match=r"NO_OPTIMUM: .* unbounded"):
        one_variable(x0, **{term: 1.0})


TAILS = {
    "softplus": lambda z: jax.nn.softplus(-z),
    "cross-entropy": lambda z: jax.nn.softplus(z) - z,
    "exp": lambda z: jnp.exp(-z),
    "tanh": lambda z: -jnp.tanh(z / 4),
    "reciprocal": lambda z: 1 / (z + 11),
}
LEVEL_MINIMA = {
    "quartic": lambda z: z**4,
    "squared hinge": lambda z: jax.nn.relu(-z) ** 2,
    "constant": lambda z: 0 * z,
    "log cosh": lambda z: jnp.logaddexp(z, -z),
}
SHAPES = TAILS | LEVEL_MINIMA


@jax.jit
def shaped(index, rows, curved, x0):
    def f(x):
        z = rows @ x
        return lax.switch(index, list(SHAPES.values()), z).sum() + jnp.sum((curved @ x - 1) ** 2)

    return minimize(f, x0, inequalities=lambda x: -10 - rows[0] @ x, strict=False)


def run_shaped(name, rows, curved, x0, dtype):
    """The minimum of sum(shape(rows @ x)) + (curved @ x - 1)², with rows[0] @ x >= -10."""
    arrays = (np.array(a, dtype) for a in (rows, curved, x0))
    return jax.device_get(shaped(list(SHAPES).index(name), *arrays))


@each_dtype
@pytest.mark.parametrize("name", SHAPES)
def test_a_slope_that_dies_out_is_told_from_a_level_minimum(name, dtype):
    expected = Status.NO_OPTIMUM if name in TAILS else Status.CONVERGED
    # Alone the slope underflows, and beside a curved direction it is lost in rounding.
    for row, curved in ([1, 0], [0, 0]), ([1, 0], [0, 1]), ([1, 0.5], [-0.3, 1]):
        for start in -10, -1:
            best = run_shaped(name, [row] * 4, curved, [start, 0], dtype)
            assert best.status == expected, (row, curved, start)


@each_dtype
@pytest.mark.parametrize("name", ["softplus", "cross-entropy"])
def test_logistic_loss_has_a_minimum_only_if_the_classes_overlap(name, dtype):
    def status(*last_rows):
        return run_shaped(name, [[2, 1], [1, 3], *last_rows], [0, 0], [0, 0], dtype).status

    assert status([1, -1], [-1, 2]) == Status.NO_OPTIMUM
    assert status([1, -1], [-2, 2]) == Status.NO_OPTIMUM  # These two lie on the boundary.
    assert status([1, -1], [-2, 1]) == Status.CONVERGED


@each_dtype
@pytest.mark.parametrize("start", [20, 40, 70, 300])
def test_a_start_with_next_to_no_curvature(start, dtype):
    rows = [[1, 0.5], [1, -0.3], [2, 1], [1, 1]]
    best = run_shaped("log cosh", rows, [0, 0], [start, 1], dtype)
    assert best.ok
    assert_allclose(best.x, 0, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"f": 3}, TypeError, "f must be a function"),
        ({"f": jnp.square}, ValueError, "f must return one number"),
        ({"x0": []}, ValueError, "x0 is empty"),
        ({"x0": ["a"]}, TypeError, "x0 holds text"),
        ({"equalities": {"type": "eq"}}, TypeError, "equalities must be a function"),
        ({"equalities": lambda x: None}, TypeError, "equalities must return real numbers"),
        ({"inequalities": lambda x: x <= 1}, TypeError, "as a - b"),
        ({"tol": 2}, ValueError, "tol is relative"),
        ({"max_steps": -1}, ValueError, "max_steps must be a whole number"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        minimize(**{"f": jnp.sum, "x0": [1, 2]} | changes)


def test_cancelling_curvature_does_not_excuse_a_wrong_minimum():
    @jax.jit
    def svm_dual(a, y, C, start):
        Q = (a @ a.T) * y[:, None] * y[None]
        return minimize(
            lambda u: u @ Q @ u / 2 - u.sum(),
            jnp.full(30, start),
            equalities=lambda u: u @ y,
            inequalities=lambda u: jnp.concatenate([-u, u - C]),
        )

    for seed in (3, 5, 8, 18):
        rng = np.random.default_rng(seed)
        a = rng.normal(size=(30, 2))
        y = np.sign(a[:, 0] + rng.normal(size=30))
        # For so large a C, the least value is within 0.1% of C times that of a linear program.
        walls = np.vstack([a.T * y, y])
        least = optimize.linprog(-np.ones(30), A_eq=walls, b_eq=np.zeros(3), bounds=(0, 1)).fun
        for C, start in [(1e3, 0.0), (1e4, 0.0), (1e5, 0.0), (1e4, 5e3), (1e5, 5e4)]:
            with jax.enable_x64(False):
                best = jax.device_get(svm_dual(a, y, C, start))
            if best.ok or C == 1e3:
                assert_allclose(best.value, C * least, rtol=1e-2, err_msg=str((seed, C, start)))


def assert_nearest_on_the_line(f, point, scale=1.0):
    best = minimize(f, np.zeros(2), equalities=lambda x: x.sum() - 1)
    excess = (sum(point) - 1) / 2
    assert_allclose(best.x, point - excess, atol=1e-14)
    assert_allclose(best.value, 2 * scale * excess**2)


def test_new_arrays_and_numbers_are_seen_without_compiling(caplog):
    point, scale = np.array([1.0, 2.0]), 1.0

    def f(x):
        return scale * jnp.sum((x - point) ** 2)

    assert_nearest_on_the_line(f, point)
    with jax.log_compiles():
        point[:] = 3, 0
        assert_nearest_on_the_line(f, point)
        point, scale = np.array([-1.0, 5.0]), 2.5
        assert_nearest_on_the_line(f, point, scale)
    assert "XLA compilation" not in caplog.text


def test_a_large_array_inside_a_nested_function_is_never_stale():
    for points in np.linspace(0, 2, 200), np.linspace(0, 4, 200):
        best = minimize(jax.jit(lambda x, points=points: jnp.sum((x - points) ** 2)), 0.0)
        assert_allclose(best.x, points.mean())


def test_changing_an_earlier_call_s_array_does_not_reach_a_later_call():
    def root(squares, x0):
        return minimize(jax.jit(lambda x: jnp.sum((x**2 - squares) ** 2)), x0).x

    squares = np.ones(3)
    assert_allclose(root(squares, 1.2), 1)
    squares[:] = 4
    assert_allclose(root(np.ones(3), 0.1), 1)  # It is not convex there, so a new method compiles.


def test_values_inside_nested_functions_and_rules_are_never_stale(caplog):
    def check(point, pull):
        inner = jax.jit(lambda x: x - point)
        square = jax.custom_jvp(lambda d: d @ d)
        # The rule alone may pull elsewhere.
        square.defjvp(lambda d, dots: (square(*d), 2 * (d[0] - pull) @ dots[0]))
        best = minimize(lambda x: square(inner(x)), point + pull, max_steps=0, strict=False)
        return best.ok

    assert check(np.array([1.0, 2.0]), 0.0)
    with jax.log_compiles():
        assert check(np.array([1.0, 2.0]), 0.0)
    assert "XLA compilation" not in caplog.text
    assert check(np.array([3.0, 0.0]), 0.0)
    assert check(np.array([3.0, 0.0]), 0.5)
