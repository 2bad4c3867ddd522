"""Why names are missing, and what cures that."""
