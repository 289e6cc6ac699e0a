"""Curiosity that noise cannot trap, as TorchRL parts.

The public names are listed in `__init__.pyi`. They load on first use, so the command line starts without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
