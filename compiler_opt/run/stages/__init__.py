"""The stages of a run. Each takes the best candidate so far, and offers another."""
