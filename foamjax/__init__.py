"""Factorize high-dimensional vectors with oscillator and resonator networks."""

import lazy_loader

__version__ = "0.2.0"

# `__init__.pyi` lists the public names. Each loads on first use, so that a program pays only for
# the libraries that it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
