"""Where files come from: a module for each kind of place, behind `protocol.Source`."""
