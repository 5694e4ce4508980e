"""Makes the shipped policies and the default vocabulary; docs/pretrained.md has the method."""
