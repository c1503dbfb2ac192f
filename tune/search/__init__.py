"""A search for each cell. Only `samplers` and `export` import Optuna."""
