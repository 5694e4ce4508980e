"""Compiles on a Dask cluster. Needs the `dask` extra."""
