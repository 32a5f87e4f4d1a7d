"""Secure sums: numbers as integers, the pads that hide them, and the shares that lift the pads."""
