"""The parts of the ELF reader, `toolchain/elf.py`."""
