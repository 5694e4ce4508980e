"""Builds a real clang 19 with a model inside, in about a minute.

Only clang's driver and MLInlineAdvisor.cpp are compiled from LLVM's source. They are linked ahead
of Debian's static libraries, which supply the rest.
"""

import functools
import hashlib
import shlex
import subprocess
from pathlib import Path

from support import FLAGS, SOURCES

from compiler_opt import files
from compiler_opt.export.deployment import native
from compiler_opt.toolchain.llvm import find_llvm

ADVISOR = "lib/Analysis/MLInlineAdvisor.cpp"
FEATURE_LIST = "include/llvm/Analysis/InlineModelFeatureMaps.h"
RELEASE = ("-mllvm", "-enable-ml-inliner=release")
SAMPLES = Path(__file__).parents[1] / "compiler_opt/export/checks/samples"
PROGRAMS = sorted([*SOURCES.glob("*/*.c"), *SOURCES.glob("*/*.cpp"), *SAMPLES.iterdir()])


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@functools.cache
def llvm_source():
    return Path(run(Path(__file__).parents[1] / "tools/llvm-source").strip())


def stock():
    return find_llvm("clang-19")


def objects(clang, folder, *flags, programs=PROGRAMS):
    """The object file of each sample program."""
    found = []
    for source in programs:
        run(clang, *FLAGS, "-fno-ident", *flags, "-c", source, "-o", folder / "out.o")
        found.append((folder / "out.o").read_bytes())
    return found


def build_clang(folder, aot=None, edits=()):
    """`folder`/bin/clang, with the AOT header and object of the folder `aot` if that is given.

    Each edit is (a file of LLVM's, a text that it holds once, what goes in front of that text).
    """
    texts = {name: (llvm_source() / "llvm" / name).read_text() for name in (ADVISOR, FEATURE_LIST)}
    for name, anchor, addition in edits:
        assert texts[name].count(anchor) == 1, anchor
        texts[name] = texts[name].replace(anchor, addition + anchor)
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)

    flags, linked = ["-I", folder / "include"], [folder / "advisor.o"]
    if aot:
        flags += ["-DLLVM_HAVE_TF_AOT_INLINERSIZEMODEL", "-I", aot]
        flags += ["-I", native.tensorflow_folder() / "include"]
        linked += native.model_objects(stock(), aot)
    _compile(folder / ADVISOR, folder / "advisor.o", *flags)

    clang, libraries = folder / "bin/clang", stock().folder.parent / "lib"
    clang.parent.mkdir()
    (folder / "lib/clang").symlink_to(libraries / "clang")
    static = [*sorted(libraries.glob("libclang*.a")), *sorted(libraries.glob("libLLVM*.a"))]
    system = _config("--link-static", "--system-libs")
    run(_cxx(), "-fuse-ld=lld", *linked, *_driver(), *static, *system, "-o", clang)
    return clang


def _driver():
    """The objects of the clang program itself. They are cached, as no model changes them."""
    folder = files.cache_folder() / "release-clang"
    folder /= hashlib.sha256(stock().version.encode()).hexdigest()[:16]
    template = (llvm_source() / "llvm/cmake/modules/llvm-driver-template.cpp.in").read_text()
    main = template.replace("@TOOL_NAME@", "clang")
    sources = [
        files.made_once(folder / "main.cpp", lambda path: path.write_text(main)),
        Path(__file__).with_name("polly.cpp"),
        *sorted((llvm_source() / "clang/tools/driver").glob("*.cpp")),
    ]
    return [
        files.made_once(folder / f"{s.stem}.o", functools.partial(_compile, s)) for s in sources
    ]


def _compile(source, out, *flags):
    run(_cxx(), *flags, *_config("--cxxflags"), "-DNDEBUG", "-w", "-c", source, "-o", out)


def _cxx():
    return stock().tool("clang++")


def _config(*what):
    return shlex.split(run(stock().tool("llvm-config"), *what))
