"""`python -m compiler_opt` is the `compiler-opt` command."""

from compiler_opt.cli.main import main

main()
