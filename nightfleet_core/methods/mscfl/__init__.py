"""MSCFL: a model for each group of like devices, each pruned to what it can afford."""
