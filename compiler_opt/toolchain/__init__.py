"""Finds LLVM, runs one compile or link, and reads sizes. Holds the C++."""
