"""Loading corpora: ours, ml-compiler-opt's, bare IR, and damaged ones."""

import json
import random
import shutil
import sys
from pathlib import Path

import pytest
from builds import build, c_source, database, modules_of, run, sizes_of, snapshot, text_size, write
from support import sample_sources

from compiler_opt.corpus.description import DESCRIPTION
from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import is_corpus, load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.toolchain import bitcode
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.llvm import find_llvm

STORED = Path(__file__).parents[1] / "fixtures" / "corpus-v1"
MODULE = "tiny/a.c"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.fixture
def tree(tmp_path):
    return write(tmp_path / "tree", {"a.c": c_source("f"), "b.c": c_source("g", 5)})


def mlgo(tool, *arguments):
    run(Path(sys.executable).with_name(tool), *arguments)


def edit(corpus, **changes):
    description = json.loads((corpus / DESCRIPTION).read_text())
    (corpus / DESCRIPTION).write_text(json.dumps(description | changes))


def refusal(corpus, llvm):
    with pytest.raises(CompilerOptError) as caught:
        load_projects([corpus], llvm)
    assert caught.value.fix
    return str(caught.value)


def test_the_stored_version_1_corpus_opens(each_llvm):
    (project,) = load_projects([STORED], each_llvm)
    assert (project.name, [module.name for module in project.modules]) == ("tiny", [MODULE])
    assert (
        len(compile_module(each_llvm, project.modules[0], advisor_for(each_llvm, None)).decisions)
        == 3
    )


def test_arguments_of_the_other_clang(stored, tree, each_llvm):
    other = f"clang-{19 + 22 - each_llvm.major}"
    expected = sizes_of(stored, each_llvm)
    extract(database(tree, [("a.c", f"{other} -Oz -g -c a.c")]), tree.parent / "other")
    shutil.copy(tree.parent / "other/tree/a.c.cmd", stored / f"{MODULE}.cmd")
    assert sizes_of(stored, each_llvm) == expected


def test_several_corpora_keep_their_names_apart(stored, llvm):
    projects = load_projects([STORED, stored, stored / DESCRIPTION], llvm)
    assert [project.name for project in projects] == ["tiny", "tiny~2"]
    assert len({module.name for project in projects for module in project.modules}) == 2


def test_extract_ir(tree, tmp_path, each_llvm):
    flags = "-Oz -g -gsplit-dwarf -MD -Xclang -fembed-bitcode=all"
    commands = [(f"{n}.c", f"{each_llvm.clang} {flags} -c {n}.c -o {n}.o") for n in "ab"]
    for _, command in commands:
        run(*command.split(), cwd=tree)
    out, objcopy = tmp_path / "theirs", each_llvm.tool("llvm-objcopy")
    inputs = (f"--input={database(tree, commands)}", "--input_type=json")
    mlgo("extract_ir", *inputs, f"--llvm_objcopy_path={objcopy}", f"--output_dir={out}")
    before = snapshot(tmp_path)
    sizes = sizes_of(out, each_llvm)
    assert snapshot(tmp_path) == before
    run(each_llvm.clang, "-Oz", "-c", "a.c", "b.c", cwd=tree)
    assert sizes == {name: text_size(each_llvm, tree / name) for name in ("a.o", "b.o")}
    for override in (["-Oz", "-c"], (out / "a.o.cmd").read_text().strip("\0").split("\0")):
        edit(out, global_command_override=override)
        (out / "b.o.cmd").unlink(missing_ok=True)
        assert sizes_of(out, each_llvm) == sizes


@pytest.mark.parametrize("kind", ["local", "distributed"])
def test_extract_ir_with_thinlto(tmp_path, each_llvm, kind):
    tree, out = write(tmp_path / "tree", sample_sources("shop")), tmp_path / "theirs"
    clang, names = (each_llvm.tool("clang++"), "-Oz"), ("main", "stock", "supply")
    run(*clang, "-flto=thin", "-c", *(f"{name}.cpp" for name in names), cwd=tree)
    link = (*clang, "-flto=thin", "-fuse-ld=lld", *(f"{name}.o" for name in names), "-o", "app")
    run(*link, "-Wl,--save-temps=import,--save-temps=prelink,--thinlto-emit-index-files", cwd=tree)
    expected = sorted(text_size(each_llvm, tree / f"app.lto.{name}.o") for name in names)
    inputs = [f"--obj_base_dir={tree}"]
    if kind == "distributed":
        run(*link, "-Wl,--thinlto-index-only", cwd=tree)
        embed = "-mllvm -lto-embed-bitcode=post-merge-pre-opt"
        backend = (
            f"{clang[0]} -Oz {embed} -fthinlto-index=N.o.thinlto.bc -c -x ir N.o -o N.native.o"
        )
        commands = [(f"{name}.o", backend.replace("N.", f"{name}.")) for name in names]
        for _, command in commands:
            run(*command.split(), cwd=tree)
        inputs = [f"--input={database(tree, commands)}", "--input_type=json"]
        inputs.append(f"--llvm_objcopy_path={each_llvm.tool('llvm-objcopy')}")
    mlgo("extract_ir", *inputs, f"--thinlto_build={kind}", f"--output_dir={out}")
    before = snapshot(out)
    (project,) = load_projects([out], each_llvm)
    built = build(each_llvm, project, advisor_for(each_llvm, None))
    assert snapshot(out) == before
    assert sorted(module.size for module in built.compiled) == expected
    assert all(len(module.decisions) for module in built.compiled)


def test_bare_ir_is_a_corpus(tree, tmp_path, llvm, cli):
    folder = tmp_path / "bare"
    (folder / "sub").mkdir(parents=True)
    clang = (llvm.clang, "-Oz", "-ffunction-sections", "--target=thumbv7em-none-eabi")
    emit = (*clang, "-Xclang", "-disable-llvm-passes", "-emit-llvm")
    run(*emit, "-c", "a.c", "-o", folder / "a.bc", cwd=tree)
    run(*emit, "-S", "a.c", "-o", folder / "a.ll", cwd=tree)
    run(*emit, "-S", "b.c", "-o", folder / "sub/b.ll", cwd=tree)
    run(*clang, "-c", "a.c", "b.c", cwd=tree)
    expected = {"a": text_size(llvm, tree / "a.o"), "sub/b": text_size(llvm, tree / "b.o")}
    assert is_corpus(folder) and not is_corpus(tree)
    assert sizes_of(folder, llvm) == expected
    assert cli("extract", folder, "--out", tmp_path / "copy").status == 0
    assert sizes_of(tmp_path / "copy", llvm) == expected
    mlgo("make_corpus", f"--input_dir={folder}", f"--output_dir={tmp_path / 'theirs'}")
    assert sizes_of(tmp_path / "theirs", llvm) == {"a": expected["a"]}
    assert not is_corpus(database(folder, []).parent)


def test_files_that_are_not_usable_ir(tree, stored, llvm):
    path = stored / f"{MODULE}.bc"
    whole = path.read_bytes()
    for content, message in [
        (b"", "is empty"),
        (whole[: len(whole) // 2], "truncated"),
        (b"hello", "neither LLVM bitcode nor textual IR"),
        (Path(shutil.which("true")).read_bytes(), "is a linked binary"),
    ]:
        path.write_bytes(content)
        assert message in refusal(stored, llvm) and str(path) in refusal(stored, llvm)
    run(llvm.clang, "-c", tree / "a.c", "-o", path)
    assert "is an object file" in refusal(stored, llvm)
    run(llvm.clang, "--target=arm64-apple-macos", "-emit-llvm", "-c", tree / "a.c", "-o", path)
    assert "Mach-O" in refusal(stored, llvm)
    write(tree, {"new.c": "int f(int *p) { int a[9]; a[*p] = 1; return p[a[1]]; }"})
    run("clang-22", "-Oz", "-emit-llvm", "-c", tree / "new.c", "-o", path)
    assert "by LLVM 22, which is newer than this clang 19" in refusal(stored, find_llvm("clang-19"))
    with path.open("wb") as file:
        file.truncate(bitcode.MAX_MODULE_BYTES + 1)
    assert "over the limit" in refusal(stored, llvm)
    path.unlink()
    assert "No such file" in refusal(stored, llvm)


def test_damaged_bitcode_never_gives_a_traceback(tmp_path):
    whole, path = (STORED / f"{MODULE}.bc").read_bytes(), tmp_path / "m.bc"
    identity = bitcode.identify(STORED / f"{MODULE}.bc")
    assert (identity.triple, identity.major) == ("x86_64-unknown-linux-gnu", 19)
    for length in range(len(whole) - 4):
        path.write_bytes(whole[:length])
        with pytest.raises(CompilerOptError):
            bitcode.identify(path)
    draw, refused = random.Random(0), 0
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[draw.randrange(4, 80)] = draw.randrange(256)
        path.write_bytes(damaged)
        try:
            bitcode.identify(path)
        except CompilerOptError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "is missing"), (b"", "is empty"), (b"\0", "is empty"), (b"-cc1 -Oz", "NUL between")],
)
def test_bad_command_files(stored, llvm, content, message):
    path = stored / f"{MODULE}.cmd"
    path.unlink() if content is None else path.write_bytes(content)
    assert message in refusal(stored, llvm) and str(path) in refusal(stored, llvm)


def test_files_as_editors_save_them(stored, llvm):
    expected = modules_of(stored, llvm)
    for path in (stored / DESCRIPTION, stored / f"{MODULE}.cmd"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n") + b"\r\n")
    assert modules_of(stored, llvm) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 99}, "has version 99"),
        ({"version": float("nan")}, "Expected `int`, got `float` - at `$.version`"),
        ({"modules": []}, "lists no modules"),
        ({"modules": MODULE}, "Expected `array`, got `str` - at `$.modules`"),
        ({"modules": [MODULE, MODULE]}, "twice"),
        ({"projects": {"p": ["other"]}}, "'other', which is not in"),
        ({"projects": [MODULE]}, "Expected `object`, got `array` - at `$.projects`"),
        ({"has_thinlto": "false"}, "Expected `bool`, got `str` - at `$.has_thinlto`"),
        ({"lto": {MODULE: "fat"}}, "'fat' - at `$.lto"),
        ({"global_command_override": "-Oz"}, "got `str` - at `$.global_command_override`"),
        ({"global_command_override": ["-fno-such-flag"]}, "unknown argument"),
    ],
)
def test_a_bad_description_is_named_with_its_fault(stored, llvm, changes, message):
    edit(stored, **changes)
    assert message in refusal(stored, llvm) and DESCRIPTION in refusal(stored, llvm)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "is empty"), ("[]", "Expected `object`"), ("[" * 99_999, "nested")],
    ids=["empty", "list", "deep"],
)
def test_a_description_that_is_no_object(stored, llvm, text, message):
    (stored / DESCRIPTION).write_text(text)
    assert message in refusal(stored, llvm)


def test_a_module_name_cannot_lead_outside(stored, llvm):
    outside = shutil.copytree(stored / "tiny", stored.with_name("stored2"))
    (stored / "link").symlink_to(outside)
    for name in ("../stored2/a.c", "tiny/../../stored2/a.c", f"{outside}/a.c", "link/a.c", ""):
        edit(stored, modules=[name], projects={})
        assert "leads outside the corpus" in refusal(stored, llvm)


def test_what_is_no_corpus(tree, llvm):
    assert "does not exist" in refusal(tree / "nowhere", llvm)
    assert f"compiler-opt extract {tree}" in refusal(database(tree, []).parent, llvm)
    assert "is a linked binary" in refusal(Path(shutil.which("true")), llvm)
