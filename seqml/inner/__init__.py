"""Inner loops: how weights adapt to a support set."""
