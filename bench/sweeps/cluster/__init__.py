"""The Dask side of a sweep: starting workers here or on Slurm, handing out batches, and computing one."""
