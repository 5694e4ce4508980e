"""The corpus format, extraction from builds, and the pinned public projects."""
