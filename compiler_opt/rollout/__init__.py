"""Compiles many modules under a policy, and evaluates it."""
