"""Compiles the graphs that need gradients. `step` tells how the modules work together."""
