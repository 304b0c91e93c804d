"""Many runs from one description, on this machine or a Dask cluster."""
