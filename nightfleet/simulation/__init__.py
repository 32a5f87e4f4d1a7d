"""Nights without a network: the shipped rules and training, with memory in place of a broker."""
