"""A device's records: how they come in, how they are taken back, and when they go."""
