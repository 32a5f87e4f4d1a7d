"""Nights in one process: the shipped rules and training, with memory in place of a broker."""
