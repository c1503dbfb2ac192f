"""What the layers hand each other."""
