"""The limits on what may leave a device: the floor of a sum, and a privacy budget."""
