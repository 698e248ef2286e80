"""The forms of NumPy's functions, a file for each subject."""
