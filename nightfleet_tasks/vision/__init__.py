"""The vision task: which class an image shows."""
