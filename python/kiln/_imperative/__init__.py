"""Python's own loops, branches and built-in functions, on traced values.

`rewriting/` turns a function's syntax into calls of `hooks.py`. Each does what Python would
on Python's values, and builds part of the graph on traced ones.
"""
