"""Draw the README's figure, docs/figure.png."""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

import jaxprml as jp

jax.config.update("jax_enable_x64", True)
plt.rcParams.update({"font.size": 9, "axes.titlelocation": "left", "axes.titleweight": "bold"})
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")

x, t = jp.datasets.sinusoid(jax.random.key(0), n=25, noise=0.15)
model = jp.Linear(jp.bases.Gaussian(count=9), penalty=jp.penalties.Ridge(0.05))
belief = jp.posterior(model, x, t)
jp.plot.fit(belief, x, t, span=(-0.15, 1.15), truth=lambda x: np.sin(2 * np.pi * x), ax=left)
left.set_title("A posterior and its doubt")

folds = jp.criteria.LeaveOneOut()
over = {"basis.width": np.geomspace(0.04, 1.2, 60), "penalty.lam": np.geomspace(1e-6, 10, 60)}
jp.plot.heat_map(jp.sweep(model, x, t, over=over, criterion=folds), over, ax=middle)
middle.set_title("3,600 models in one call")

points, index = make_moons(120, noise=0.2, random_state=1)
moons = np.array(["upper", "lower"])[index]
machine = jp.fit(jp.SVM(jp.kernels.RBF(1.5), C=10), points, moons)
jp.plot.regions(machine, points, moons, span=[(-1.5, 2.5), (-1.1, 2.1)], ax=right)
right.legend(ncols=2, fontsize="small", loc="upper center", framealpha=1)
right.set_title("A support vector machine")

figure.savefig(Path(__file__).parents[1] / "docs" / "figure.png", dpi=110)
