"""A training run: its loop, its choice of the best policy, and its folder."""
