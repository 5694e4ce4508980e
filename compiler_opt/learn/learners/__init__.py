"""The algorithms that improve a policy by building with it."""
