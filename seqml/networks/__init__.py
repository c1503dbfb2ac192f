"""The two convolutional networks. Weights are flat vectors, so that a method reads like its equations."""
