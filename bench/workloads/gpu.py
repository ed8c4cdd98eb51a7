"""The batched rows that a GPU is for, on synthetic data. `python -m bench.gpu` runs them."""

import dataclasses
import importlib.util

import numpy as np

from bench.spec import Contender
from bench.synthetic import regression, scaled
from bench.workloads import logistic_cv, small_fits, svm

TARGET = 50


def labelled(rng, rows, columns, folds):
    x, t = regression(rng, rows, columns)
    labels = (t / t.std() + rng.logistic(scale=0.3, size=rows) > 0).astype(int)
    return {"x": x, "t": labels, "folds": np.arange(rows) % folds}


def logistic_data(rng, scale):
    return labelled(rng, scaled(10_000, scale), 50, 10) | {"lams": np.geomspace(1e3, 1e-2, 100)}


def torch_batch():
    import torch

    def solve(x, t):
        x, t = (torch.as_tensor(part, device="cuda") for part in (x, t))
        mean = x.mean(dim=1, keepdim=True)
        centered = x - mean
        ridge = small_fits.LAM * torch.eye(x.shape[2], dtype=x.dtype, device=x.device)
        factor = torch.linalg.cholesky(centered.mT @ centered + ridge)
        coef = torch.cholesky_solve(centered.mT @ t[..., None], factor)
        intercept = t.mean(dim=1) - (mean @ coef)[:, 0, 0]
        return {"coef": coef[..., 0].cpu(), "intercept": intercept.cpu()}

    return solve


(SMALL,), (LOGISTIC,), GRID = small_fits.WORKLOADS, logistic_cv.WORKLOADS, svm.WORKLOADS[-1]
MANY = dataclasses.replace(
    SMALL,
    name="gpu-small-fits",
    target=TARGET,
    make_data=lambda rng, scale: SMALL.make_data(rng, 10 * scale),
)

WORKLOADS = [
    MANY,
    dataclasses.replace(
        LOGISTIC,
        name="gpu-logistic",
        title="logistic, 10 folds x 100 values",
        target=TARGET,
        make_data=logistic_data,
        peers=tuple(
            logistic_cv.peer(solver, sparse=False, jobs=-1)
            for solver in ("newton-cholesky", "lbfgs")
        ),
    ),
    dataclasses.replace(
        GRID,
        name="gpu-svm-grid",
        title="SVM grid, 5 folds x 5 C x 5 gamma",
        target=TARGET,
        make_data=lambda rng, scale: labelled(rng, scaled(4000, scale), 57, svm.FOLDS),
    ),
]
if importlib.util.find_spec("torch"):
    peers = (Contender("PyTorch", torch_batch),)
    WORKLOADS.append(dataclasses.replace(MANY, name="gpu-torch", target=2, peers=peers))
