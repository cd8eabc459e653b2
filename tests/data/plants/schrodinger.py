# A quantum particle whose far end absorbs.
from solvers import Plant

plant = Plant(
    "1j*psi_t = -psi_xx",
    left="psi_x = 0",
    right="psi_x = 1j*kappa*(psi - theta)",
    parameters={"D": 1, "kappa": 1},
    settings={"omega": 10, "a": 0.2, "K": 0.2, "c": 10, "horizon": 120},
)
