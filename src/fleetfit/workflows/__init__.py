"""What each command does, as a function: test rows, baselines and warnings around a search."""
