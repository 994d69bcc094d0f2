"""From a candidate and a fold to a result."""
