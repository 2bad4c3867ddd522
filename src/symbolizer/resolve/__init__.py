"""Joins spaces, files and symbols: from run-time addresses to locations."""
