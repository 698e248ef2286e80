"""Calling traced functions: signatures, the cache of variants, compiling and eager operations."""
