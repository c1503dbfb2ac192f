"""Checked settings. Nothing here imports torch, or any part that the settings name."""
