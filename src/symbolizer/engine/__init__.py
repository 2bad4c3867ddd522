"""Places run-time addresses, then names them."""
