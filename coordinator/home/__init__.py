"""The coordinator's folder: its settings, its authority and its databases."""
