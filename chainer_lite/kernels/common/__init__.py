"""What several families of kernels share: loop nests, windows and checks."""
