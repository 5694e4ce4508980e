"""The parts of tools/benchmark. Each has `measure(bench)`, which gives Markdown."""
