"""The method of lines for linear, time-invariant plants. All others go to `solvers.spectral`."""
