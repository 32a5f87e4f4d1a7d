"""Reads labelled images in their published formats. Nothing here unpickles."""
