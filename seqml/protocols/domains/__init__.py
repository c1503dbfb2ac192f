"""`protocol: domains`: train on one domain after another, and after each, score all domains so far."""
