"""The peers' lasso paths, without an intercept, each by its fastest route.

Each `solve(x, t, lams)` takes falling penalties and gives `coefs`, (L, M). The peers average the
loss over rows, so their `alpha` is `lam / (2 N)`. On a tall design, those that can work from the
Gram matrix are handed NumPy's, whose cost is on their clock.
"""

import numpy as np

NO_CAP = 1_000_000


def is_tall(x):
    return len(x) > x.shape[1]


def to_alpha(lam, rows):
    return lam / (2 * rows)


def lars():
    from sklearn.linear_model import lars_path, lars_path_gram

    def solve(x, t, lams):
        alphas = to_alpha(lams, len(x))
        # It allocates by `max_iter`; a path has a few knots for each coefficient that can enter.
        options = {"method": "lasso", "alpha_min": alphas[-1], "max_iter": 10 * min(x.shape)}
        if is_tall(x):
            knots, _, coefs = lars_path_gram(t @ x, x.T @ x, n_samples=len(x), **options)
        else:
            knots, _, coefs = lars_path(x, t, **options)
        # The path is linear between its knots.
        position = np.interp(-alphas, -knots, np.arange(len(knots)))
        before, after = coefs[:, position.astype(int)], coefs[:, np.ceil(position).astype(int)]
        return {"coefs": (before + position % 1 * (after - before)).T}

    return solve


def coordinate_descent(tol):
    from sklearn.linear_model import lasso_path

    def solve(x, t, lams):
        options = {"alphas": to_alpha(lams, len(x)), "tol": tol, "max_iter": NO_CAP}
        if is_tall(x):
            options |= {"precompute": x.T @ x, "Xy": t @ x, "check_input": False}
        return {"coefs": lasso_path(x, t, copy_X=False, **options)[1].T}

    return solve


def celer(tol):
    from celer import celer_path

    def solve(x, t, lams):
        alphas = to_alpha(lams, len(x))
        path = celer_path(x, t, "lasso", alphas=alphas, tol=tol, max_iter=1000, prune=True)
        return {"coefs": path[1].T}

    return solve


def skglm(tol):
    from skglm import Lasso

    def solve(x, t, lams):
        model = Lasso(fit_intercept=False, tol=tol, max_iter=1000)
        return {"coefs": model.path(np.asfortranarray(x), t, to_alpha(lams, len(x)))[1].T}

    return solve


def adelie(tol, threads=1):
    import adelie as ad

    def solve(x, t, lams):
        options = {
            "lmda_path": to_alpha(lams, len(x)),
            "tol": tol,
            "max_iters": 100 * NO_CAP,
            "n_threads": threads,
            "early_exit": False,
            "progress_bar": False,
        }
        if is_tall(x):
            state = ad.gaussian_cov((x.T @ x).T / len(x), t @ x / len(x), rdev_tol=0, **options)
        else:
            state = ad.grpnet(np.asfortranarray(x), ad.glm.gaussian(t), intercept=False, **options)
        return {"coefs": state.betas.toarray()}

    return solve


# adelie's tolerance is on squared steps, so it has twice as far to fall.
ADELIE_TOLERANCES = tuple(10.0**-power for power in range(6, 25, 2))
