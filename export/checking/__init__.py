"""Runs compiled graphs beside torch, and refuses a model whose graphs differ from it."""
