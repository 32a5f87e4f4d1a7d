"""Finds a model's prunable layers, by following its units through the operators that run."""
