"""The two experiments: sequences of tasks, and sequences of domains."""
