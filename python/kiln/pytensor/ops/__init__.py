"""The rules that translate PyTensor's ops. Importing a module registers its rules."""

from kiln.pytensor.ops import control, elementwise, indexing, linalg, reductions, scan, shapes

__all__ = ["control", "elementwise", "indexing", "linalg", "reductions", "scan", "shapes"]
