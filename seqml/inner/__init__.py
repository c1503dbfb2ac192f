"""Inner learners: how a sequence of tasks is learned from meta-learned weights."""
