"""A module for each output format. Each has `write(Resolved, stream)`."""
