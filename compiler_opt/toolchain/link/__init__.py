"""A link as a value, and running it on other objects than the build's own."""
