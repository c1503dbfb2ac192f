"""Running any protocol: its id, checkpoints, stages, provenance and result."""
