"""What the tasks' stores share: where each record came from, and which ones are in doubt."""
