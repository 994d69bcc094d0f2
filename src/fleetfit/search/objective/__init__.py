"""What lets the one loop run a function that is written for Optuna."""
