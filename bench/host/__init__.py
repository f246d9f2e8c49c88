"""The parts that the host's clock times: compiling, launching, and kernels on the CPU."""
