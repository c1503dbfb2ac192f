"""One trial of meta-learning without forgetting: settings in, result out. Sweeps are in `tune`."""

__version__ = "0.1.0"
