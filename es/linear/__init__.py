"""Closed loops on linear, time-invariant plants, batched across vector lanes, threads or a GPU."""
