"""A module for each source of names, and the index that keeps them on disk."""
