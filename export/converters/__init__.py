"""Rewrites a release's ONNX file as the converters for NPUs ask for it."""
