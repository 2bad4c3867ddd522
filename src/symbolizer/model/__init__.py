"""The data that every layer shares: recordings before naming, and names after."""
