"""Factorisations and functions of matrices. All take floats, with any leading axes."""
