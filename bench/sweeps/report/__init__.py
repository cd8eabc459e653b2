"""The report of a sweep's folder."""

from bench.sweeps.report.exhibits import report_sweep

__all__ = ["report_sweep"]
