"""One stiff stepper for the plants that are nonlinear or vary in time: Gauss points in x, Radau points in t."""
