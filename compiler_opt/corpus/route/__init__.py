"""Finds how clang and lld can make a build's images without changing what they do."""
