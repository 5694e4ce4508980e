"""Learning which passes each function should go through."""
