"""The kinds of build that the shipped policy serves, and the projects that stand for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from compiler_opt.corpus.catalogue import public_projects
from compiler_opt.corpus.fetch import fetch
from compiler_opt.corpus.format import Project, load_projects
from compiler_opt.learn.pretraining.linking import linked
from compiler_opt.toolchain.llvm import Llvm
from compiler_opt.toolchain.module import Lto


@dataclass(frozen=True)
class Sources:
    """How source becomes IR. Kinds of build that agree in this share a corpus."""

    name: str
    target: str | None = None  # None is each project's own
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kind:
    sources: Sources
    lto: Lto = None
    library: bool = False


_NEWLIB = "/usr/include/newlib"
_LIBSTDCXX = f"{_NEWLIB}/c++/12.2.1"
# Newlib's headers suit any 32-bit target, and nothing of it is linked.
_BARE_METAL = (
    *("-fignore-exceptions", "-fno-unwind-tables", "-D_GNU_SOURCE", f"-isystem{_NEWLIB}"),
    *(f"-stdlib++-isystem{_LIBSTDCXX}", f"-stdlib++-isystem{_LIBSTDCXX}/arm-none-eabi"),
)
_USUAL = Sources("usual")
_PIC = Sources("pic", flags=("-fPIC",))
_THUMB = Sources("thumb", "thumbv7em-none-eabi", ("-mcpu=cortex-m4", *_BARE_METAL))
_THUMB1 = Sources("thumb1", "thumbv6m-none-eabi", ("-mcpu=cortex-m0plus", *_BARE_METAL))
_RISCV = Sources("riscv", "riscv32-unknown-elf", ("-march=rv32imac", *_BARE_METAL))
_AARCH64 = Sources("aarch64", "aarch64-none-elf", _BARE_METAL)
KINDS = {
    "program": Kind(_USUAL),
    "thin": Kind(_USUAL, "thin"),
    "full": Kind(_USUAL, "full"),
    "library": Kind(_PIC, library=True),
    "pic": Kind(_PIC),  # a compile cannot tell this from a library
    "Os": Kind(Sources("Os", flags=("-Os",))),
    "thumb": Kind(_THUMB),
    "thumb-full": Kind(_THUMB, "full"),
    "thumb1-full": Kind(_THUMB1, "full"),
    "riscv": Kind(_RISCV),
    "riscv-full": Kind(_RISCV, "full"),
    "aarch64-full": Kind(_AARCH64, "full"),
    "wasm": Kind(Sources("wasm", "wasm32-wasi", ("-fignore-exceptions", "-D_WASI_EMULATED_MMAN"))),
}

# By kind: names of projects and splits in the catalogue.
TRAINING = {
    "program": "wide",
    "thin": "train abseil antlr boringssl-pki cryptominisat laszip minuit2 re2 upb zlib zxing",
    "full": "fasttext cmark antlr laszip",
    "library": "fasttext laszip minuit2 zlib",
    "pic": "fasttext",
    "Os": "fasttext protobuf-lite cmark laszip zlib",
    "thumb": "cmark brotli chipmunk laszip uchardet zlib",
    "riscv": "cmark brotli laszip uchardet zlib",
    "wasm": "cmark laszip minuit2 zlib",
}
# The same for the network that chooses passes. Each measurement is a build, so they are smaller.
PASS_TRAINING = {
    "thumb-full": "heatshrink tinydtls quirc libmpack ppmd webrtc-vad hpatch libyaml lz4-frame "
    "hiredis-reader fusion http-parser cmark zlib uchardet",
    "thumb1-full": "heatshrink tinydtls quirc libmpack webrtc-vad hpatch hiredis-reader zlib",
    "riscv-full": "heatshrink tinydtls quirc libmpack hpatch hiredis-reader zlib",
    "aarch64-full": "tinydtls quirc libmpack hiredis-reader",
    "thumb": "tinydtls quirc hpatch",
    "wasm": "zlib",
    "program": "zlib uchardet",
    "full": "cmark fasttext",
    "thin": "zlib",
}
HOLDOUT = {
    "program": "holdout",
    "thin": "hepmc3 leveldb ninja readstat sleigh",
    "full": "leveldb ninja",
    "thumb": "crfsuite",
}


def builds_of(llvm: Llvm, folder: Path, chosen: Mapping[str, str]) -> list[Project]:
    """The projects that `chosen` names for each kind. What `folder` lacks is fetched into it."""
    projects = []
    for name, names in chosen.items():
        kind = KINDS[name]
        for project in _fetched(llvm, folder / kind.sources.name, kind.sources, names.split()):
            projects.append(linked(llvm, project, f"{project.name}-{name}", kind.lto, kind.library))
    return projects


def _fetched(llvm: Llvm, folder: Path, sources: Sources, names: Sequence[str]) -> list[Project]:
    corpora = [folder / project.name for project in public_projects(names)]
    for corpus in corpora:
        if not corpus.exists():
            fetch(corpus.name, corpus, target=sources.target, flags=sources.flags)
    return load_projects(corpora, llvm)
