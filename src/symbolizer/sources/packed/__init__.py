"""Packages, images and tarballs as sources. `formats` has the table of those that are read."""
