"""Closed loops on plants that are nonlinear or have a moving boundary, where the whole field is simulated.

running.py                  the entry: it runs a batch, and has it judged
screening.py, setup.py      which members can run, and from a batch to its `Member`s
supply.py, actuation.py     each member's dither, and the rule from the law's command to the input
starting.py, controller.py  the plant at t = 0, and the law and the map as compiled routines
member.py                   one loop, refined until two resolutions agree
closed.py, rows.py          the compiled run, and the equations that its stiff solver steps
records.py, endings.py      what that run is given, and how it can end
memory.py, history.py       its past: the last period's steps, and the signals that the law delays
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
