"""Makes the shipped policies; docs/benchmarks.md has the method."""
