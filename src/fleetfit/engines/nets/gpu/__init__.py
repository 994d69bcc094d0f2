"""The GPU engine: one Triton program trains one net, so that a launch holds nets of any shapes."""
