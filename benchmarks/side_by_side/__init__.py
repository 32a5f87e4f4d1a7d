"""nightfleet beside Flower, and beside the floor that neither can beat: `make bench`."""
