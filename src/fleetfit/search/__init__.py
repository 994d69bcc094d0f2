"""The session, the loop, spaces, samplers and pruning."""
