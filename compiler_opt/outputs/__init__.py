"""What a command may replace: `rule` decides, and `kinds` says how our own files are known."""
