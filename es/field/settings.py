"""The settings that only these loops have."""

from solvers.parameters import Parameter, between

PARAMETERS = (
    Parameter(
        "loop_tolerance",
        1e-6,
        "largest change of Theta between two resolutions of the loop that counts as ok",
        between(1e-10, 1e-2),
    ),
)
