"""Information theory (PRML 1.6), in nats unless `base=2` asks for bits."""

from jaxprml.information.discrete import (
    conditional_entropy,
    cross_entropy,
    entropy,
    information_content,
    kl_divergence,
    mutual_information,
)
from jaxprml.information.gaussian import gaussian_entropy, gaussian_kl_divergence
from jaxprml.information.multiplicity import log_multiplicity
from jaxprml.information.samples import mutual_information_from_samples

__all__ = [
    "conditional_entropy",
    "cross_entropy",
    "entropy",
    "gaussian_entropy",
    "gaussian_kl_divergence",
    "information_content",
    "kl_divergence",
    "log_multiplicity",
    "mutual_information",
    "mutual_information_from_samples",
]
