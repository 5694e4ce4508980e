"""The parts of the size readers, `toolchain/elf.py` and `toolchain/wasm.py`."""
