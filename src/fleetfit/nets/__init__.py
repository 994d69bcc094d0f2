"""Feed-forward nets: estimators, formulas and engines."""
