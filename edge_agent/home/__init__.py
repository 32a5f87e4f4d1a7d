"""The agent's folder, and what it keeps there besides records."""
