"""Random well-typed kernels, with results that NumPy computes. See __main__.py."""
