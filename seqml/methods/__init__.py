"""Continual methods for `protocol: domains`, one a file."""
