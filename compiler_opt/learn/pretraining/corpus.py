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
    "thumb1": Kind(_THUMB1),
    "thumb1-full": Kind(_THUMB1, "full"),
    "riscv": Kind(_RISCV),
    "riscv-full": Kind(_RISCV, "full"),
    "aarch64-full": Kind(_AARCH64, "full"),
    "wasm": Kind(Sources("wasm", "wasm32-wasi", ("-fignore-exceptions", "-D_WASI_EMULATED_MMAN"))),
}

# Small C libraries that build for any target, in three groups that share out the kinds of build.
_C1 = "argon2 hoedown libdatrie libosdp picosat tamp zstd-decoder"
_C2 = "daqp distorm kastore libmseed mlkem zcbor zopfli"
_C3 = "ed25519 gumbo libdeflate libspng tree-sitter zlib cmark"
_HOSTED_C = "apriltag edflib lmdb"
# The `firmware` split, which builds for bare metal alone.
_F1 = "heatshrink quirc ppmd hpatch lz4-frame fusion"
_F2 = "tinydtls libmpack libyaml hiredis-reader http-parser"
_SMALL_CXX = "charls clipper double-conversion edlib gdstk lodepng pugixml tinyxml2 voro"
_LARGER = (
    "boringssl-x509 brotli c-ares chipmunk libuv upb "
    "antlr fasttext kenlm laszip minuit2 protobuf-lite re2 uchardet"
)

# By kind: names of projects and splits in the catalogue.
TRAINING = {
    "program": f"{_C1} {_C2} {_C3} {_HOSTED_C} {_SMALL_CXX} {_LARGER}",
    "thin": f"{_C1} {_C3} {_HOSTED_C} {_SMALL_CXX} fasttext protobuf-lite antlr laszip minuit2 re2",
    "full": f"{_C2} {_HOSTED_C} {_SMALL_CXX} cmark fasttext laszip",
    "library": "clipper hoedown laszip pugixml zlib",
    "pic": "clipper tinyxml2",
    "Os": "clipper hoedown libosdp pugixml tinyxml2 zlib",
    "thumb": f"{_C1} {_C2} {_F1} {_F2} webrtc-vad charls libspng tinyxml2 uchardet zlib",
    "thumb-full": f"{_C1} {_C2} {_C3} {_F1} {_F2} webrtc-vad "
    "charls clipper pugixml tinyxml2 uchardet",
    "thumb1": f"{_F1} ed25519 libosdp zcbor",
    "thumb1-full": f"{_C2} {_F2} tinyxml2",
    "riscv": f"{_F2} clipper libspng tamp tinyxml2",
    "riscv-full": f"{_C1} {_F1} ed25519 zcbor pugixml",
    "aarch64-full": "hoedown libmpack tinyxml2 zcbor",
    "wasm": "clipper hoedown tinyxml2 zlib",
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


def project_of(build: str) -> str:
    """The name of the project of which `builds_of` made this build."""
    return min((build.removesuffix(f"-{kind}") for kind in KINDS), key=len)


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
