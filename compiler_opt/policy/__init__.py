"""The policy on disk, NumPy inference, and the network."""
