"""Runs a model in torch as a pure function of its weights, a batch and the noise."""
