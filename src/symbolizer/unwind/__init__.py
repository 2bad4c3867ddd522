"""From registers and stack bytes to stacks: the rules, and the one driver."""
