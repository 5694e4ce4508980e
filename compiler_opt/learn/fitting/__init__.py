"""Gradient descent on a policy's network. Nothing here runs clang."""
