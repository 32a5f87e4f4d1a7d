"""The tasks that ship with nightfleet."""
