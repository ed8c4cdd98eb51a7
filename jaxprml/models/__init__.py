"""Models, and the fits that they return."""

import lazy_loader

__getattr__ = lazy_loader.attach(__name__, ["sgd", "streaming"])[0]
