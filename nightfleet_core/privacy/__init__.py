"""Differential privacy for the people in a device's records."""
