"""The models of Bishop's PRML in JAX: fits that jit, vmap and differentiate."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is loaded when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
