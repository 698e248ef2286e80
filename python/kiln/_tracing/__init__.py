"""Recording a Python function as a graph: tracers, views, control flow and NumPy's functions."""
