"""The run folder and its record, run.db."""
