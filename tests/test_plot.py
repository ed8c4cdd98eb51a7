"""What each picture draws, read back from its artists and compared with independent values."""

import collections

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.svm import SVC

import jaxprml as jp

rng = np.random.default_rng(0)
X = rng.uniform(-1, 2, 30)
T = 1 + 2 * X + 0.5 * rng.normal(size=30)
WIDE = rng.normal(size=(30, 12))
WIDE_T = WIDE[:, :3] @ [3, -2, 1] + 2 * rng.normal(size=30)
PLANE = rng.normal(size=(40, 2))
LABELS = np.where(PLANE @ [2, 1] + rng.logistic(size=40) > 0, "yes", "no")
RIDGE = jp.Linear(penalty=jp.penalties.Ridge(1.0))
LOGISTIC = jp.Linear(None, jp.likelihoods.Bernoulli(), jp.penalties.Ridge(1.0))
HELD_OUT = jp.criteria.HoldOut(WIDE[20:], WIDE_T[20:])
LAMS = np.geomspace(1e3, 1e-3, 7)

close = np.testing.assert_allclose


@pytest.fixture
def ax():
    """Axes that are rendered afterwards, since matplotlib finds some faults only then."""
    figure = Figure(figsize=(3, 2), dpi=40)
    yield figure.subplots()
    figure.draw_without_rendering()


def legend(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def named(ax, label):
    (artist,) = (child for child in ax.get_children() if child.get_label() == label)
    return artist


def band(ax, label="95% interval"):
    """The inputs, and the lower and upper edge at each."""
    edges = pd.DataFrame(named(ax, label).get_paths()[0].vertices).groupby(0)[1]
    return edges.min().index.to_numpy(), edges.min(), edges.max()


def contours(ax, filled):
    sets = (c for c in ax.collections if isinstance(c, ContourSet) and c.filled == filled)
    return [each.get_paths()[0] for each in sets]


def ridge_error(lam, beta=1.0):
    x, t = WIDE[:20] - WIDE[:20].mean(0), WIDE_T[:20]
    coef = np.linalg.solve(beta * x.T @ x + lam * np.eye(12), beta * x.T @ t)
    return np.mean(((WIDE[20:] - WIDE[:20].mean(0)) @ coef + t.mean() - WIDE_T[20:]) ** 2)


@pytest.mark.parametrize("x64", [True, False])
def test_a_fit_has_its_line_its_band_and_its_rows(ax, x64):
    with jax.enable_x64(x64):
        assert jp.plot.fit(jp.fit(jp.Linear(), X, T), X, T, truth=np.cos, ax=ax) is ax
    line, atol = np.polyfit(X, T, 1), 1e-10 if x64 else 1e-5
    grid, lower, upper = band(ax)
    close(grid[[0, -1]], [X.min(), X.max()])
    close(named(ax, "fit").get_ydata(), np.polyval(line, grid), atol=atol)
    expected = stats.norm.interval(0.95, np.polyval(line, grid), np.std(T - np.polyval(line, X)))
    close([lower, upper], expected, atol=atol)
    close(named(ax, "data").get_offsets(), np.c_[X, T])
    close(named(ax, "truth").get_ydata(), np.cos(grid))


def test_a_posterior_has_the_classical_prediction_interval(ax):
    jp.plot.fit(jp.posterior(jp.Linear(), X, T), X, level=0.8, span=(-5, 5), ax=ax)
    grid, lower, upper = band(ax, "80% interval")
    line = np.polyfit(X, T, 1)
    variance = np.sum((T - np.polyval(line, X)) ** 2) / 28
    scale = np.sqrt(variance * (1 + 1 / 30 + (grid - X.mean()) ** 2 / (30 * X.var())))
    close(grid[[0, -1]], [-5, 5])
    close([lower, upper], stats.t.interval(0.8, 28, np.polyval(line, grid), scale), atol=1e-8)


def test_a_batch_has_a_curve_for_each_fit_and_counts_those_that_failed(ax):
    slopes = np.array([1, np.nan, 3])
    fits = jax.vmap(lambda slope: jp.fit(jp.Linear(), X, slope * X))(slopes)
    jp.plot.fit(fits, X, ax=ax)
    drawn = [line.get_xydata() for line in ax.lines if len(line.get_xdata())]
    close([np.polyfit(*points.T, 1)[0] for points in drawn], [1, 3])
    assert legend(ax) == ["fits", "failed (1)"]


def test_a_sweep_over_degrees_has_a_curve_for_each(ax):
    model = jp.Linear(jp.bases.Polynomial(1))
    jp.plot.fit(jp.sweep(model, X, T, over={"basis.degree": [1, 2]}).fits, X, T, ax=ax)
    for degree, line in zip([1, 2], ax.lines, strict=True):
        close(line.get_ydata(), np.polyval(np.polyfit(X, T, degree), line.get_xdata()))


@pytest.mark.parametrize("frames", [pd, pl])
def test_names_reach_the_axes_and_the_legend(ax, frames):
    x, t = frames.DataFrame({"cost in $ or $": X}), frames.DataFrame({"up": T, "_down": -T})
    jp.plot.fit(jp.fit(jp.Linear(), x, t), x, t, ax=ax)
    assert ax.get_xlabel() == r"cost in \$ or \$"
    assert legend(ax)[:2] == ["up", " _down"]
    grid, values = named(ax, " _down").get_data()
    close(values, -np.polyval(np.polyfit(X, T, 1), grid))


@pytest.mark.parametrize("verb", [jp.fit, jp.posterior])
def test_a_classifier_of_one_input_has_its_probabilities(ax, verb):
    x = PLANE[:, :1]
    jp.plot.fit(verb(LOGISTIC, x, LABELS), x, LABELS, ax=ax)
    grid, drawn = named(ax, "yes").get_data()
    expected = LogisticRegression(tol=1e-10).fit(x, LABELS).predict_proba(grid[:, None])[:, 1]
    if verb is jp.fit:
        close(drawn, expected, atol=1e-6)
    else:  # Moderated towards even.
        assert np.all((drawn - 0.5) / (expected - 0.5) > 0)
        assert np.all((drawn - 0.5) / (expected - 0.5) < 1)
    close(ax.collections[1].get_offsets()[:, 0], x[LABELS == "yes", 0])


def test_a_basis_is_placed_on_x_and_drawn_over_the_span(ax):
    jp.plot.basis(jp.bases.Gaussian(count=3), [0, 4], span=(-1, 5), ax=ax)
    for center, line in zip([0, 2, 4], ax.lines, strict=True):
        grid, values = line.get_data()
        close(values, np.exp(-((grid - center) ** 2) / (2 * 2**2)))
    close(grid[[0, -1]], [-1, 5])


def test_a_basis_finds_its_column_by_name(ax):
    basis = jp.bases.Columns({"age": jp.bases.Polynomial(2)})
    jp.plot.basis(basis, pd.DataFrame({"age": X}), ax=ax)
    grid, values = named(ax, "age^2").get_data()
    close(values, grid**2)


def test_regions_meet_where_the_expected_losses_are_equal(ax):
    frame = pd.DataFrame(PLANE, columns=["a", "b"])
    fit = jp.fit(LOGISTIC, frame, LABELS)
    jp.plot.regions(fit, frame[["b", "a"]], LABELS, loss=[[0, 1], [4, 0]], ax=ax)
    peer = LogisticRegression(tol=1e-10).fit(PLANE, LABELS)
    close(peer.predict_proba(contours(ax, False)[0].vertices)[:, 1], 0.2, atol=1e-4)
    inside = contours(ax, True)[1].contains_points(PLANE)
    assert np.array_equal(inside, peer.predict_proba(PLANE)[:, 1] > 0.2)
    close(named(ax, "yes").get_offsets(), PLANE[LABELS == "yes"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")


def test_the_reject_region_holds_the_doubtful_rows(ax):
    jp.plot.regions(jp.fit(LOGISTIC, PLANE, LABELS), PLANE, LABELS, threshold=0.8, ax=ax)
    largest = LogisticRegression(tol=1e-10).fit(PLANE, LABELS).predict_proba(PLANE).max(axis=1)
    clear = np.abs(largest - 0.8) > 0.005  # Further from the edge than a step of the grid.
    inside = contours(ax, True)[-1].contains_points(PLANE)
    assert np.array_equal(inside[clear], largest[clear] <= 0.8)
    assert 5 < inside.sum() < 35
    assert legend(ax) == ["no", "yes", "rejected"]


def test_actions_that_are_not_classes_are_named(ax):
    fit, actions = jp.fit(LOGISTIC, PLANE, LABELS), ["leave", "treat", "test"]
    jp.plot.regions(fit, PLANE, LABELS, loss=[[0, 5, 1], [5, 0, 1]], actions=actions, ax=ax)
    largest = LogisticRegression(tol=1e-10).fit(PLANE, LABELS).predict_proba(PLANE).max(axis=1)
    assert np.array_equal(contours(ax, True)[2].contains_points(PLANE), largest < 0.8)
    assert legend(ax) == [*actions, "no", "yes"]


def test_an_svm_has_its_margins_and_support_vectors(ax):
    fit = jp.fit(jp.SVM(jp.kernels.RBF(0.3), C=3), PLANE, LABELS)
    jp.plot.regions(fit, PLANE[::-1], LABELS[::-1], ax=ax)
    peer = SVC(C=3, gamma=0.3, tol=1e-9).fit(PLANE, LABELS)
    for path, level in zip(contours(ax, False), [0, 0, -1, 1], strict=True):
        close(peer.decision_function(path.vertices), level, atol=1e-3)
    rings = named(ax, "support vector").get_offsets()
    assert sorted(rings.tolist()) == sorted(peer.support_vectors_.tolist())


def test_a_path_follows_the_lasso_and_names_the_ten_largest(ax):
    model, lams = jp.Linear(penalty=jp.penalties.Lasso(1.0)), np.geomspace(100, 0.1, 4)
    jp.plot.path(jp.sweep(model, WIDE, WIDE_T, over={"penalty.lam": lams}), ax=ax)
    peers = [Lasso(lam / 60, tol=1e-14).fit(WIDE, WIDE_T).coef_ for lam in lams[::-1]]
    largest = np.sort(np.argsort(-np.abs(peers).max(axis=0))[:10])
    assert legend(ax) == [f"x{j}" for j in largest]
    assert (len(ax.lines), ax.get_xscale()) == (12, "log")
    for j in largest:
        close(named(ax, f"x{j}").get_xydata(), np.c_[lams[::-1], np.array(peers)[:, j]], atol=1e-6)


@pytest.mark.filterwarnings("ignore:The best penalty.lam is on the edge")
def test_a_sweep_has_its_scores_and_its_best_point(ax):
    over = {"penalty.lam": LAMS}
    jp.plot.sweep(
        jp.sweep(RIDGE, WIDE[:20], WIDE_T[:20], over=over, criterion=HELD_OUT), over, ax=ax
    )
    expected = np.array([(lam, ridge_error(lam)) for lam in LAMS[::-1]])
    close(ax.lines[0].get_xydata(), expected)
    close(named(ax, "best").get_xydata()[0], expected[expected[:, 1].argmin()])


@pytest.fixture(scope="module")
def square():
    """A square grid, one of whose rows fails."""
    over = {"penalty.lam": [100, -1, 1, 0.01], "likelihood.beta": [0.1, 0.5, 2.5, 12.5]}
    model = jp.replace(RIDGE, {"likelihood.beta": 1.0})
    run = jax.jit(
        lambda over: jp.sweep(model, WIDE[:20], WIDE_T[:20], over=dict(over), criterion=HELD_OUT)
    )
    ordered = collections.OrderedDict((path, np.array(v, float)) for path, v in over.items())
    return run(ordered), over


def test_a_heat_map_puts_each_score_in_its_cell_and_leaves_failures_blank(ax, square):
    jp.plot.heat_map(*square, ax=ax)
    betas, (mesh,) = square[1]["likelihood.beta"], ax.collections
    expected = np.array([[ridge_error(lam, beta) for beta in betas] for lam in (0.01, 1, 100)])
    close(mesh.get_array()[1:], expected)
    assert mesh.get_array().mask[0].all()
    close(mesh.get_coordinates()[0, :, 0], 0.1 * 5 ** np.arange(-0.5, 4))
    close(named(ax, "failed (4)").get_xydata(), np.c_[betas, [-1] * 4])
    beta, lam = named(ax, "best").get_xydata()[0]
    close(ridge_error(lam, beta), expected.min())


def test_two_paths_give_a_curve_for_each_value_of_the_first(ax, square):
    jp.plot.sweep(*square, ax=ax)
    betas, scores = named(ax, "penalty.lam = 100").get_data()
    close(scores, [ridge_error(100, beta) for beta in betas])
    assert np.isnan(named(ax, "penalty.lam = -1").get_ydata()).all()
    assert legend(ax)[-2:] == ["best", "failed (4)"]


@pytest.mark.parametrize("draw", [jp.plot.sweep, jp.plot.heat_map])
def test_another_grid_is_refused(square, draw):
    result, over = square
    with pytest.raises(ValueError, match="in that order"):
        draw(result, dict(reversed(over.items())))
    with pytest.raises(ValueError, match="same over"):
        draw(result, {path: 2 * np.array(values) for path, values in over.items()})
    with pytest.raises(ValueError, match="shape"):
        draw(result, {"penalty.lam": LAMS})


def test_values_that_are_not_numbers_become_ticks(ax):
    over = {"intercept": [False, True]}
    result = jp.sweep(RIDGE, WIDE[:20], WIDE_T[:20], over=over, criterion=HELD_OUT)
    jp.plot.sweep(result, over, ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["False", "True"]
    close(ax.lines[0].get_ydata()[1], ridge_error(1.0))


def test_a_history_pairs_each_score_with_its_value(ax):
    result = jp.tune(RIDGE, WIDE[:20], WIDE_T[:20], over=["penalty.lam"], criterion=HELD_OUT)
    scores, lams = (
        jp.plot.tuning(result, path, ax=ax).lines[-1].get_ydata() for path in (None, "penalty.lam")
    )
    assert len(scores) == result.steps + 1 > 1
    close(scores, [ridge_error(lam) for lam in lams])


@pytest.mark.parametrize("q", [0.3, 1, 4])
def test_lq_contours_are_closed_level_curves_through_the_axes(ax, q):
    jp.plot.lq_contours(q, [1, 2], ax=ax)
    for level, line in zip([1, 2], ax.lines, strict=False):
        w = line.get_xydata()
        close(np.sum(np.abs(w) ** q, axis=1), level)
        close([w.min(axis=0), w.max(axis=0)], level ** (1 / q) * np.array([[-1, -1], [1, 1]]))
        close(w[0], w[-1])


def test_bias_and_variance_of_a_shrunken_slope(ax):
    xs, slopes, lams = np.tile([-1.0, 1], (2, 1)), np.array([[1.0], [3]]), np.array([0, 0.5, 6])

    def parts(lam):
        model = jp.replace(RIDGE, {"penalty.lam": lam})
        return jp.bias_variance(model, xs, slopes * xs, [1], [2], noise=0.5)

    jp.plot.bias_variance(jax.vmap(parts)(lams), {"lam": lams}, ax=ax)
    kept = 2 / (2 + lams)
    close(named(ax, "squared bias").get_ydata(), (2 * kept - 2) ** 2, atol=1e-12)
    close(named(ax, "variance").get_ydata(), kept**2)
    close(named(ax, "best").get_xydata(), [[0.5, 0.16 + 0.64 + 0.25]])


def test_a_reject_curve_drops_the_least_certain_rows_first(ax):
    p = np.array([0.9, 0.45, 0.7, 0.2])
    jp.plot.reject_curve(jp.decision.reject_curve(np.c_[1 - p, p], [1, 1, 0, 0]), ax=ax)
    close(ax.lines[0].get_xydata(), [[0, 2 / 4], [0.25, 1 / 3], [0.5, 0], [0.75, 0]])


def test_without_axes_there_is_a_new_figure_and_a_refusal_leaves_none():
    plt.switch_backend("agg")
    plt.close("all")
    line, plane = jp.fit(jp.Linear(), X, T), jp.fit(LOGISTIC, PLANE, LABELS)
    levels = jp.fit(jp.Linear(jp.bases.OneHot()), LABELS[:30], T)
    for error, message, call in [
        (ValueError, "has a OneHot input", lambda: jp.plot.fit(levels, LABELS[:30], T)),
        (TypeError, "result of jp.fit", lambda: jp.plot.fit(jp.Linear(), X, T)),
        (ValueError, "this fit has 2", lambda: jp.plot.fit(plane, PLANE)),
        (ValueError, "t has 29", lambda: jp.plot.fit(line, X, T[1:])),
        (ValueError, "nan in row 1", lambda: jp.plot.fit(line, [0, np.nan])),
        (ValueError, "span", lambda: jp.plot.fit(line, X, span=(1, 0))),
        (ValueError, "level", lambda: jp.plot.fit(line, X, level=95)),
        (TypeError, "classifier", lambda: jp.plot.regions(line, X, T)),
        (ValueError, "maybe", lambda: jp.plot.regions(plane, PLANE, ["maybe"] * 40)),
        (ValueError, "batch shape", lambda: jp.plot.path(line)),
        (ValueError, "positive", lambda: jp.plot.lq_contours(0)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()
    assert jp.plot.lq_contours(1).figure is not jp.plot.lq_contours(2).figure
    plt.close("all")
