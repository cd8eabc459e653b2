"""The settings that only these loops have."""

import numpy as np

from solvers.parameters import SWITCH, Parameter, between

PARAMETERS = (
    Parameter("primed", np.nan, "1 starts the plant on its periodic motion, and 0 at rest", SWITCH),
    Parameter(
        "loop_tolerance",
        1e-6,
        "largest change of Theta between two resolutions of the loop that counts as ok",
        between(1e-10, 1e-2),
    ),
)
