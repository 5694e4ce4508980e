"""What a file of IR says of itself, read without starting LLVM: its target, and who wrote it."""

from __future__ import annotations

import mmap
import re
import string
import struct
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.errors import CompilerOptError
from compiler_opt.toolchain.readers import is_machine_code

MAX_MODULE_BYTES = 1 << 30

_MAGIC, _WRAPPER = b"BC\xc0\xde", b"\xde\xc0\x17\x0b"
_END, _SUBBLOCK, _ABBREVIATION, _RECORD = range(4)
_MODULE_BLOCK, _IDENTIFICATION_BLOCK, _STRING_TABLE_BLOCK = 8, 13, 23
_TRIPLE_RECORD = 2
_CHAR6 = string.ascii_lowercase + string.ascii_uppercase + string.digits + "._"
_OTHER_FORMATS = {
    "Mach-O": "apple|darwin|macho",
    "COFF": "windows|win32|mingw|cygwin|uefi|coff",
    "XCOFF": "aix",
}
_REMAKE = "make the file again, with compiler-opt extract or clang -emit-llvm"


@dataclass(frozen=True)
class Identity:
    triple: str | None
    major: int | None  # of the LLVM that wrote it


def require_measurable_format(triple: str, what: str) -> None:
    """Refuses a target whose objects cannot be measured."""
    for name, pattern in _OTHER_FORMATS.items():
        if re.search(pattern, triple) and not triple.endswith("-elf"):
            raise CompilerOptError(
                f"{what} is for {triple}, whose objects are {name}; "
                "only ELF and WebAssembly can be measured",
                "build the same code for an ELF target, such as Linux or bare metal",
            )


def identify(path: Path) -> Identity:
    """Raises CompilerOptError, with the cause, unless the file is whole bitcode or textual IR."""
    try:
        size = path.stat().st_size
        if size > MAX_MODULE_BYTES:
            raise CompilerOptError(
                f"{path} is over the limit of {MAX_MODULE_BYTES >> 20} MiB for a module",
                "leave it out, or split it",
            )
        if not size:
            raise CompilerOptError(f"{path} is empty", _REMAKE)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            if data[:4] in (_MAGIC, _WRAPPER):
                return _read_bitcode(data)
            return _read_text(path, data)
    except OSError as error:
        raise CompilerOptError(f"cannot read {path}: {error.strerror}", _REMAKE) from None
    except (EOFError, struct.error):
        raise CompilerOptError(f"{path} is truncated or damaged bitcode", _REMAKE) from None


def _read_text(path: Path, data: mmap.mmap) -> Identity:
    if is_machine_code(data[:4]):
        kind = "an object file" if data[16:18] in (b"\1\0", b"\0\1") else "a linked binary"
        kind = kind if data[:4] == b"\x7fELF" else "WebAssembly"
        raise CompilerOptError(
            f"{path} is {kind}, not LLVM IR: its inlining is already done",
            "compiler-opt extract compile_commands.json --out CORPUS",
        )
    triple = re.search(rb'^target triple = "([^"]+)"', data, re.MULTILINE)
    if b"\0" in data[:4096] or not (triple or path.suffix == ".ll"):
        raise CompilerOptError(f"{path} is neither LLVM bitcode nor textual IR", _REMAKE)
    producer = re.search(rb'!\{!"[^"\n]{0,80}clang version (\d{1,4})', data)
    return Identity(
        triple[1].decode(errors="replace") if triple else None,
        int(producer[1]) if producer else None,
    )


def _read_bitcode(data: mmap.mmap) -> Identity:
    """The format is that of LLVM's "Bitcode File Format": blocks that state their length."""
    start, size = struct.unpack_from("<II", data, 8) if data[:4] == _WRAPPER else (0, len(data))
    blocks: dict[int, _Bits] = {}
    bits = _Bits(data, start + 4, 2)
    while bits.position // 8 + 8 <= start + size and bits.code() == _SUBBLOCK:
        blocks.setdefault(*bits.skip_block())
    # The string table follows the module, in every version since LLVM 5.
    if not {_MODULE_BLOCK, _STRING_TABLE_BLOCK} <= blocks.keys():
        raise EOFError
    producer = _producer(blocks[_IDENTIFICATION_BLOCK]) if _IDENTIFICATION_BLOCK in blocks else ""
    major = re.match(r"LLVM(\d+)", producer)
    return Identity(_triple(blocks[_MODULE_BLOCK]), int(major[1]) if major else None)


def _producer(bits: _Bits) -> str:
    """The block opens with an abbreviation for an array of 6-bit characters, and then uses it."""
    if bits.code() != _ABBREVIATION:
        return ""
    for _ in range(bits.variable(5)):
        if bits.fixed(1):
            bits.variable(8)
        elif bits.fixed(3) in (1, 2):
            bits.variable(5)
    if bits.code() == _RECORD:
        return _text(bits.record()[1])
    return "".join(_CHAR6[bits.fixed(6)] for _ in range(bits.variable(6)))


def _triple(bits: _Bits) -> str | None:
    """It stands before the module's first abbreviation."""
    while (code := bits.code()) in (_SUBBLOCK, _RECORD):
        if code == _SUBBLOCK:
            bits.skip_block()
        else:
            kind, values = bits.record()
            if kind == _TRIPLE_RECORD:
                return _text(values)
    return None


def _text(values: list[int]) -> str:
    if not all(32 <= value < 127 for value in values):
        raise EOFError
    return bytes(values).decode()


class _Bits:
    """A position in a bitstream. Reading past the end raises EOFError."""

    def __init__(self, data: mmap.mmap, byte: int, code_width: int) -> None:
        self._data, self.position, self._code_width = data, 8 * byte, code_width

    def fixed(self, width: int) -> int:
        byte, shift = divmod(self.position, 8)
        self.position += width
        if self.position > 8 * len(self._data):
            raise EOFError
        return int.from_bytes(self._data[byte : byte + 5], "little") >> shift & (1 << width) - 1

    def variable(self, width: int) -> int:
        value, more = 0, 1 << width - 1
        for shift in range(0, 64, width - 1):
            chunk = self.fixed(width)
            value |= (chunk & more - 1) << shift
            if not chunk & more:
                return value
        raise EOFError

    def code(self) -> int:
        return self.fixed(self._code_width)

    def record(self) -> tuple[int, list[int]]:
        return self.variable(6), [self.variable(6) for _ in range(self.variable(6))]

    def skip_block(self) -> tuple[int, _Bits]:
        """The block's kind, and a position at its start."""
        kind, code_width = self.variable(8), self.variable(4)
        self.position += -self.position % 32
        words = self.fixed(32)
        inside = _Bits(self._data, self.position // 8, code_width)
        self.position += 32 * words
        if self.position > 8 * len(self._data) or not 0 < code_width <= 32:
            raise EOFError
        return kind, inside
