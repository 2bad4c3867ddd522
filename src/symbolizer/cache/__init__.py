"""The cache folder, which processes share."""
