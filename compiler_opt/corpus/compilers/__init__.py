"""Lets the clang in use stand in for a build's compiler: GCC, a wrapper or another clang."""
