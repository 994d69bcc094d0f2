"""The CPU engine. It knows only arrays."""
