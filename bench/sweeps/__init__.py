"""Sweeps: a spec becomes cells, the cells that the store lacks become batches, and a Dask cluster computes them.

`running.py` joins the stages:

    spec      reads and checks the TOML file
    cells     numbers its cells, in one family for each task, plant and set of choices
    keys      gives each cell the key under which its row is stored
    ledger    finds the cells that have no row yet, and cuts them into batches
    cluster   computes the batches
    store     holds the rows
"""
