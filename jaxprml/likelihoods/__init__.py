"""Likelihoods: how a target t scatters around the model's output f."""

from jaxprml.likelihoods.base import Likelihood
from jaxprml.likelihoods.classification import Bernoulli, Categorical
from jaxprml.likelihoods.regression import Gaussian, Huber, Poisson

__all__ = ["Bernoulli", "Categorical", "Gaussian", "Huber", "Likelihood", "Poisson"]
