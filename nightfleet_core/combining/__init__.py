"""The coordinator's half of each method: what becomes of a round's updates."""
