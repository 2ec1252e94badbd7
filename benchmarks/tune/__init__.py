"""Searching for hyperparameters, on Optuna."""
