"""Few-shot learners: how a head turns a support set into predictions for the queries."""
