"""The `compiler-opt` command, also as `python -m compiler_opt`."""

import sys


def main() -> None:
    """Imports nothing before it can answer Ctrl-C."""
    try:
        from compiler_opt.cli import main as command_line

        command_line.main()
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
