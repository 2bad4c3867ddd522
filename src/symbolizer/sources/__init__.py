"""Where files come from, and whether to trust them."""
