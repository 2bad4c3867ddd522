"""Mappings over time, load bias, and the layers of JIT and translated code."""
