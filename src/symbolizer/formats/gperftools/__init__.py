"""gperftools' profiles and jemalloc's heap dumps: raw stacks with counts, and a memory map."""
