"""The broker that `coordinator run` brings with it."""
