import os

# The oracle is PyTensor's Python mode, which should not spend minutes in a C++ compiler.
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")
