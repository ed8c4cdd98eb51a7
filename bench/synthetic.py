"""Synthetic regression problems."""

import numpy as np


def scaled(size, scale):
    """`size` times `scale`, as a positive multiple of 5 so that five folds are equal."""
    return size if scale == 1 else 5 * max(round(size * scale / 5), 2)


def regression(rng, rows, columns, *, correlation=0.6, terms=20):
    """Standardised AR(1) columns, and a centred sparse signal with noise a third of its size."""
    x = rng.standard_normal((columns, rows))
    for j in range(1, columns):
        x[j] = correlation * x[j - 1] + np.sqrt(1 - correlation**2) * x[j]
    x = np.ascontiguousarray(x.T)
    x -= x.mean(axis=0)
    x /= x.std(axis=0)

    coef = np.zeros(columns)
    support = rng.choice(columns, min(terms, columns), replace=False)
    coef[support] = rng.standard_normal(len(support))
    signal = x @ coef
    t = signal + signal.std() / 3 * rng.standard_normal(rows)
    return x, t - t.mean()
