"""Spaces, proposers, racing and the one search loop."""
