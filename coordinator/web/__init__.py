"""The coordinator's HTTP side."""
