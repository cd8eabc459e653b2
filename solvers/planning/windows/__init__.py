"""The periodic problem of any plant, solved on windows in x. Ground truth and the network differ only in the basis."""

import lazy_loader

# Plants on the fast path never need the solver, so it loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
