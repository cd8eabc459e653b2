"""Sweeps: a spec becomes cells, the cells that the store lacks become batches, and a Dask cluster computes them."""
