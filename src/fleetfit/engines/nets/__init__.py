"""The net engines: formulas, and their CPU and GPU kernels."""
