"""Choosing hyperparameters."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["criteria"])[0]
