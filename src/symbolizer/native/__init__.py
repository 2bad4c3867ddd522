"""The only code that touches cffi: typed wrappers over numpy arrays."""
