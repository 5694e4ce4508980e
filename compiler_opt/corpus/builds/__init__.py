"""Reads what a build compiles and links, from its own files. Nothing here compiles."""
