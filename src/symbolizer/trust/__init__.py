"""Whether a file is the one that ran: its geometry, its call sites, and the policy."""
