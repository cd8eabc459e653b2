"""The method of lines: `solvers.system.discretisation` in space, or the characteristics of a delay or a string."""
