"""The default budgets, in a module light enough for `--help` to import."""

DEFAULT_COMPILES = 2000
DEMO_COMPILES = 360
