"""Learns when LLVM should inline. The public names are in `compiler_opt.api`."""
