"""Plain arrays to and from files."""
