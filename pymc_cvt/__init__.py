"""Check that posterior draws follow a PyMC model, by the conjugate variables theorem."""

import lazy_loader

# Names load on first use, so that the array interface and `--help` never import PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
