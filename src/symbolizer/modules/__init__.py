"""The table of modules, the search for their files, and the gate that judges those."""
