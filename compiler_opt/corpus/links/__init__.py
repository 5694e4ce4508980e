"""Captures a build's links in a corpus, so that they can be run again without the build."""
