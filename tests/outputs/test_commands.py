"""Every command that writes follows the rule."""

import inspect
import shutil
from pathlib import Path

import pytest

from compiler_opt import __version__, api
from compiler_opt.outputs import kinds
from compiler_opt.toolchain import plugin_build

FIXTURES = Path(__file__).parents[1] / "fixtures"
TRACE, CORPUS = FIXTURES / "trace-v1.tfrecord", FIXTURES / "corpus-v1"
RUN = FIXTURES / "run-v1" / "trained"
FILES = {
    "x.so": (kinds.PLUGIN, "plugin", "pretrained", "--out"),
    "x.tfrecord": (kinds.TRACE, "trace", RUN.with_name("corpus"), "--out"),
    "sizes.csv": (kinds.SIZES_TABLE, "trace", RUN.with_name("corpus"), "--out", "t", "--csv"),
    "x.csv": (kinds.SAVINGS_TABLE, "evaluate", CORPUS, "--policy", "pretrained", "--csv"),
    "x.md": (kinds.SUMMARY, "evaluate", CORPUS, "--policy", "pretrained", "--markdown"),
    "x.svg": (kinds.DRAWING, "inspect", FIXTURES / "export-1" / "model.tflite", "--svg"),
    "x.html": (kinds.REPORT, "report", RUN, "--out"),
}
FOLDERS = [
    ("demo",),
    ("run", CORPUS),
    ("fetch", "cmark"),
    ("extract", "compile_commands.json"),
    ("vocab", TRACE),
    ("warmstart", TRACE),
    ("train", CORPUS),
    ("tune", CORPUS, "--policy", "pretrained"),
    ("shrink", "pretrained", "--corpus", CORPUS),
    ("export", "pretrained-llvm"),
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_replaced_only_by_force_and_is_then_known(cli, name):
    kind, *command = FILES[name]
    mine = b"\x7fELF mine" if kind is kinds.PLUGIN else b"mine\n"
    Path(name).write_bytes(mine)
    outcome = cli(*command, name)
    assert outcome.status == 1 and name in outcome.err and "--force" in outcome.err
    assert [path.read_bytes() for path in Path().iterdir()] == [mine]
    assert cli(*command, name, "--force").status == 0
    assert [other for other, *_ in FILES.values() if other.describes(Path(name))] == [kind]
    assert kind.header or kind.mark.encode() in Path(name).read_bytes()


def test_the_version_is_printed_and_stands_in_a_folders_description(cli):
    assert cli("--version").out == f"compiler-opt {__version__}\n"
    assert cli("vocab", TRACE, "--out", "v").status == 0
    assert f"compiler-opt {__version__} " in Path("v/vocabulary.json").read_text()
    Path("v", kinds.VOCABULARY.manifest).unlink()  # as `cp v/* w` would
    assert cli("vocab", TRACE, "--out", "v").status == 0


def test_a_file_of_any_release_is_known():
    assert kinds.TRACE.describes(TRACE)
    assert kinds.RECORDING.describes(FIXTURES / "recording-v1/build_commands.json")
    for first_line, known in {
        "# Written by `compiler-opt plugin`.": True,
        "# compiler-opt 7.1.0 wrote this CMake module.": True,
        "# compiler-opt 7.1.0 wrote this plugin.": False,
    }.items():
        Path("a.cmake").write_text(first_line)
        assert kinds.CMAKE_MODULE.describes(Path("a.cmake")) == known


@pytest.mark.parametrize("command", FOLDERS, ids=lambda command: command[0])
def test_a_folder_is_not_ours_for_its_names(cli, command):
    names = ("policy.json", "export.json", "corpus_description.json", "inputs.json", "a.buckets")
    Path("tree/.stamps").mkdir(parents=True)
    for name in names:
        Path("tree", name).write_text("{}")
    outcome = cli(*command, "--out", "tree")
    assert outcome.status == 1 and "already holds other files" in outcome.err
    assert {p.name for p in Path("tree").iterdir()} == {*names, ".stamps"}
    assert "force" in inspect.signature(getattr(api, command[0])).parameters


def test_an_output_cannot_be_an_input_or_another_output(cli):
    shutil.copytree(RUN, "run")
    shutil.copytree(FIXTURES / "export-1", "export")
    for command in (
        ("shrink", "run", "--corpus", CORPUS, "--out", "run/policy"),
        ("tune", CORPUS, "--policy", "run", "--out", "run"),
        ("train", CORPUS, "--from", "run/policy", "--out", "run"),
        ("export", "export/source_policy", "--out", "export"),
    ):
        assert "is or holds the input" in cli(*command).err
    assert "overwrite each other" in cli("trace", CORPUS, "--out", "t", "--csv", "./t").err


def test_a_folder_that_holds_a_corpus_is_not_bare_ir(cli):
    shutil.copytree(CORPUS, "work/deep/corpus")
    shutil.copy(CORPUS / "tiny" / "a.c.bc", "work")
    for command in (("evaluate", "work", "--policy=pretrained"), ("extract", "work", "--out=c")):
        outcome = cli(*command)
        assert outcome.status == 1 and "holds the corpus" in outcome.err
        assert "work/deep/corpus" in outcome.err


def test_a_plugin_that_leaves_the_cache_is_built_again(llvm, tmp_path, monkeypatch):
    built = plugin_build.training_plugin(llvm)
    copy = tmp_path / "compiler-opt" / "plugin" / built.parent.name
    shutil.copytree(built.parent, copy, ignore=shutil.ignore_patterns(".*"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path = plugin_build.training_plugin(llvm)
    assert path.parent == copy
    path.write_bytes(path.read_bytes()[:5000])
    assert plugin_build.training_plugin(llvm).read_bytes() == built.read_bytes()
