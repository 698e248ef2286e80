"""NumPy's and SciPy's functions, written over the builder's. table.py says how they are found."""
