"""Turns traces into what a compiled model holds: its ONNX graphs and their costs."""
