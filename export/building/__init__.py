"""Builds a model from its blueprint, and reads its layout from what it declares."""
