"""Operators on signals, images and volumes, with their gradients.

Where no gradient passes, they get ONNX's own operators, which every runtime and accelerator knows.
"""

from export.operators.images import convolutions, maxima, resampling

__all__ = ["convolutions", "maxima", "resampling"]
