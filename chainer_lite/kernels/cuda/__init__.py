"""What the GPU kernels are made of."""
