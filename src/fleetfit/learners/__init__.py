"""Model families: how each prepares a fold and fits a candidate on it."""
