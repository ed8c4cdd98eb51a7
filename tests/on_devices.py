"""Checks that need several devices: `python on_devices.py rows | lanes | processes PORT ID`."""

import re
import sys

import jax
import numpy as np
import pytest
from common import assert_close, ridge
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxprml as jp
from jaxprml.bases import Polynomial, Standardize
from jaxprml.likelihoods import Bernoulli
from jaxprml.penalties import Lasso, Ridge
from jaxprml.selection.criteria import Evidence, KFold, LeaveOneOut

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)

# No other number in these programs is as large as that of the rows.
ROWS = 8004
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 3)) + 1
T = X @ [2, 0, -1] + rng.normal(size=ROWS)
WEIGHTS = rng.integers(3, size=ROWS).astype(float)
LABELS = (T > 1).astype(float)
RIDGE, LASSO = jp.Linear(penalty=Ridge(30.0)), jp.Linear(penalty=Lasso(300.0))
LOGISTIC = jp.Linear(Standardize(), Bernoulli(), Ridge(1.0))


def meshes():
    """Explicit axes, and automatic ones in two dimensions."""
    return jax.make_mesh((4,), ("rows",)), Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))


def sharded(mesh, *arrays):
    return [jax.device_put(a, NamedSharding(mesh, PartitionSpec(mesh.axis_names))) for a in arrays]


def without_gathering(function, *arrays):
    """`function(*arrays)`, from a program in which no device holds all the rows of a table."""
    program = jax.jit(function).lower(*arrays).compile()
    whole = re.findall(rf"f64\[(?:\d+,)*{ROWS}(?:,\d+)*\]\S* all-gather.*", program.as_text())
    assert not whole, whole[0]
    assert "all-reduce" in program.as_text()
    return program(*arrays)


def rows():
    explicit, auto = meshes()
    curve = jp.Linear((Standardize(), Polynomial(2)))
    for mesh, model, t, weights in [
        (auto, RIDGE, T, None),
        (auto, curve, T, WEIGHTS),
        (explicit, LASSO, T, None),
        (auto, LOGISTIC, LABELS, WEIGHTS),
    ]:

        def coef(x, t, weights, model=model):
            return jp.fit(model, x, t, weights=weights).coef

        assert_close(without_gathering(coef, *sharded(mesh, X, t, weights)), coef(X, t, weights))

    def error(lam, x, t):
        return jp.score(jp.Linear(penalty=Ridge(lam)), x, t, KFold(3))

    slope = jax.value_and_grad(error)
    assert_close(without_gathering(slope, 30.0, *sharded(explicit, X, T)), slope(30.0, X, T))

    with jax.set_mesh(explicit):
        fit = jp.fit(RIDGE, *sharded(explicit, X, T))
        assert_close(fit.predict(X[:5]), X[:5] @ ridge(X, T, 30.0)[0] + ridge(X, T, 30.0)[1])
    x, t = sharded(explicit, X, T)
    assert_close(fit.predictive(x).log_prob(t), fit.predictive(X).log_prob(T))
    assert_close(fit.features(X), X)
    state = jp.streaming.update(jp.streaming.init(RIDGE, x, t), x, t)
    assert_close(jp.streaming.fit(state).coef, ridge(X, T, 15.0)[0])
    with jax.enable_x64(False), pytest.raises(ValueError, match="t varies by"):
        jp.fit(RIDGE, *sharded(explicit, X.astype(np.float32)), 1e9 + T)
    x, t = X[:-1], T[:-1]
    assert_close(jp.fit(RIDGE, x, t, mesh=auto).coef, ridge(x, t, 30.0)[0])
    for criterion in KFold(3), LeaveOneOut(), Evidence():
        found = jp.score(RIDGE, x, t, criterion, mesh=explicit)
        assert_close(found, jp.score(RIDGE, x, t, criterion))

    def total(rows, mesh):
        return jp.fit(RIDGE, *rows[:2], weights=rows[2], mesh=mesh).coef.sum()

    slopes, uneven = jax.jit(jax.grad(total), static_argnums=1), (x, t, WEIGHTS[:-1])
    for found, alone in zip(slopes(uneven, explicit), slopes(uneven, None), strict=True):
        assert_close(found, alone)
    with pytest.raises(ValueError, match="t holds nan in row 7"):
        jp.fit(RIDGE, *sharded(explicit, X, np.where(np.arange(ROWS) == 7, np.nan, T)))
    with pytest.raises(TypeError, match="cannot be sharded"):
        jp.fit(jp.GaussianClassifier(), X, LABELS, mesh=auto)


def lanes():
    explicit, auto = meshes()
    x, t, lams = X[:60], T[:60], np.geomspace(1e-2, 1e3, 7)
    for mesh, model, over, criterion in [
        (explicit, LASSO, {"penalty.lam": lams}, KFold(3)),
        (auto, RIDGE, {"penalty.lam": lams}, LeaveOneOut()),
        (auto, jp.Linear(None, jp.likelihoods.Huber(1.0)), {"likelihood.delta": [1, 2, 3]}, None),
    ]:
        found, alone = (
            jp.sweep(model, x, t, over=over, criterion=criterion, mesh=m) for m in (mesh, None)
        )
        if criterion is None:
            assert_close(found.fits.predict(x), alone.fits.predict(x))
        else:
            assert_close(found.scores, alone.scores)
            assert_close(found.best_fit.coef, alone.best_fit.coef)

    def spread(lam, mesh):
        fits = jp.bootstrap(jp.Linear(penalty=Ridge(lam)), x, t, jax.random.key(0), 10, mesh=mesh)
        return fits.coef.var(axis=0).sum()

    slope = jax.jit(jax.value_and_grad(spread), static_argnums=1)
    assert_close(slope(3.0, explicit), slope(3.0, None))
    assert "all-gather" in slope.lower(3.0, explicit).compile().as_text()
    with jax.set_mesh(explicit):
        found = spread(3.0, explicit)
    assert_close(found, slope(3.0, None)[0])


def processes(port, process):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=2,
        process_id=int(process),
        cluster_detection_method="deactivate",
    )
    mesh = Mesh(np.array(jax.devices()), ("rows",))
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    x, t, labels, weights = (
        jax.make_array_from_process_local_data(sharding, np.split(a, 2)[int(process)])
        for a in (X, T, LABELS, WEIGHTS)
    )
    assert not x.is_fully_addressable
    assert_close(jp.fit(RIDGE, x, t, weights=weights).coef, ridge(X, T, 30.0, WEIGHTS)[0])
    assert_close(jp.score(LOGISTIC, x, labels, KFold(3)), jp.score(LOGISTIC, X, LABELS, KFold(3)))
    lams = np.geomspace(1e-2, 1e3, 7)
    fits = jp.sweep(RIDGE, X, T, over={"penalty.lam": lams}, mesh=mesh).fits
    assert_close(fits.coef, [ridge(X, T, lam)[0] for lam in lams])
    jax.distributed.shutdown()


if __name__ == "__main__":
    check, *arguments = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2 if arguments else 4)
    {"rows": rows, "lanes": lanes, "processes": processes}[check](*arguments)
    sys.stdout.write("all equal\n")
