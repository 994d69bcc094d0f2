"""Files, column types, splits and encoding."""
