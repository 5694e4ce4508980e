"""Compares random policies with plain -Oz on programs that others wrote to break compilers."""
