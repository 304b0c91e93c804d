"""Searching for the settings of a learner, and the constants of its rules, with Optuna."""
