"""Records on emulated machines, and compares our names with those of the guest's own perf."""
