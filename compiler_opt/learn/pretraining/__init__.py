"""Makes the shipped policies; docs/pretrained.md has the method."""
