"""Tasks, scoring, sweeps and reports: everything that the command line does, as Python calls."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
