"""Special functions of float64 arrays. The test of each gives its error."""
