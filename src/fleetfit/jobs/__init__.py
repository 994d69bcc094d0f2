"""Whole jobs, from a file to a run folder: what each command does, callable from Python."""
