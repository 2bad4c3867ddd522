"""What is computed from a named recording: selections, totals and diagnoses."""
