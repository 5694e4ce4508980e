"""Learns inlining and passes for LLVM. The public names are in `compiler_opt.api`."""

__version__ = "0.2.0"
