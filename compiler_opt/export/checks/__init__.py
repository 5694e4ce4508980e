"""The checks that a model survives the way into release mode."""
