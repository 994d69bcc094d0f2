"""Column types, splits and encoding."""
