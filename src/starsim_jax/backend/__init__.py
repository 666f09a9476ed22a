"""What runs the arithmetic: arrays, devices, loops, and compiled kernels. It knows nothing of models."""
