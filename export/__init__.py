"""Compiles torch models into the ONNX graphs that devices train and serve."""
