"""Experiments. Each has its own settings, training, scores, metrics and model."""
