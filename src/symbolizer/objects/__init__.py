"""Files that hold names: their symbols and lines, and the index that keeps those on disk."""
