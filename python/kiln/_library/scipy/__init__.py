"""The forms of SciPy's functions, a file for each subject. None imports SciPy."""
