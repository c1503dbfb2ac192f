"""A search for each cell. Optuna is imported only to propose, weigh or export points."""
