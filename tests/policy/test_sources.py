"""What is stored or deployed names no folder, and still finds each source file."""

import dataclasses
import random
import subprocess

import pytest
from support import FLAGS, constant_policy, make_corpus, sample_sources

from compiler_opt.export.plugin import plugin
from compiler_opt.policy.policy import Override
from compiler_opt.policy.sources import anonymous, finder, located
from compiler_opt.policy.storage import load_policy, save_policy


def listing(paths):
    """A policy with one entry for each path, which says whose it is."""
    overrides = {path: (Override(None, path, True),) for path in paths}
    return dataclasses.replace(load_policy("pretrained-llvm"), overrides=overrides)


def test_a_key_is_the_name_after_just_enough_hashed_folders():
    paths = ["/home/ann/app/parse.c", "/home/ann/app/main.c", "link:/home/ann/app/test/main.c"]
    keys = list(anonymous(listing(paths)).overrides)
    assert keys == ["parse.c", "main.c", "link:#cd6b8f09/main.c"]


@pytest.mark.parametrize("seed", range(5))
def test_every_source_finds_its_own_entries_again(seed):
    draw = random.Random(seed)
    for _ in range(200):
        inside = {
            "/".join([*draw.choices(["x", "y", "top"], k=draw.randrange(4)), draw.choice("ab")])
            for _ in range(draw.randint(1, 8))
        }
        paths = [f"/home/top/{path}" for path in sorted(inside)]
        paths += draw.sample(["/opt/x/a", "../top/b", "a", "/a", "link:/home/top/a"], 2)
        policy = listing(paths)
        stored = anonymous(policy)
        assert not any("top" in key or "home" in key for key in stored.overrides)
        assert located(stored, paths).overrides == policy.overrides
        assert anonymous(stored).overrides == stored.overrides


def test_a_clone_under_another_name_finds_them_too():
    inside = ["main.c", "test/main.c", "src/util.c", "lib/src/util.c", "a/io.c", "b/io.c"]
    stored = anonymous(listing(f"/home/ann/app/{path}" for path in inside))
    found = located(stored, [f"/ci/work/{path}" for path in inside]).overrides
    assert {path: entries[0].callee for path, entries in found.items()} == {
        f"/ci/work/{path}": f"/home/ann/app/{path}" for path in inside
    }
    assert finder(stored.overrides)("/ci/work/c/io.c") is None


def test_a_stored_policy_names_no_folder(tmp_path):
    gin = (
        "Plugin.sources = ('/home/ann/a.cpp', \"/home/ann's/b.cpp\")\nscore/Optimiser.name = 'sgd'"
    )
    policy = dataclasses.replace(
        listing([]),
        overrides={"/home/ann/a.c": (), "/home/bob/a.c": ()},
        provenance={"shrunk": {"gin": gin}},
    )
    save_policy(policy, tmp_path / "p")
    assert not {"home", "ann", "bob"} & set((tmp_path / "p/policy.json").read_text().split("/"))
    assert load_policy(tmp_path / "p").provenance["shrunk"]["gin"] == (
        "Plugin.sources = ('a.cpp', \"b.cpp\")\nscore/Optimiser.name = 'sgd'"
    )


def test_a_plugin_tells_namesakes_apart_in_a_clone(llvm, random_policy, tmp_path):
    wanted = {"main.c": "f", "test/main.c": "g", "a/io.c": "g", "b/io.c": "f", "c/io.c": None}
    overrides = {
        f"/home/private-work/{path}": (Override(None, callee, True),)
        for path, callee in wanted.items()
        if callee
    }
    tuned = dataclasses.replace(constant_policy(random_policy(), -5), overrides=overrides)
    made = plugin(tuned, tmp_path / "policy.so")
    assert b"private-work" not in made.path.read_bytes()
    for path, callee in wanted.items():
        source = tmp_path / "clone" / path
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(
            "int e(int); int f(int x) { return e(x) + 1; } int g(int x) { return e(x) * 3; }\n"
            "int h(int x) { return f(x) + g(x); }\n"
        )
        command = [llvm.clang, "-Oz", made.compile_flag, "-Rpass=inline", "-c", source]
        remarks = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
        assert [name for name in "fg" if f"'{name}' inlined" in remarks] == [callee] * bool(callee)


def test_what_adapt_writes_for_a_team_names_no_folder(cli, llvm, tmp_path):
    corpus = make_corpus(tmp_path / "corpus", llvm, {"private-work": sample_sources("shop")}, FLAGS)
    out = tmp_path / "inlining"
    assert cli("adapt", corpus, "--out", out, "--jobs", 1).status == 0
    policy = load_policy(out)
    assert "main.cpp" in {*policy.overrides, *policy.census.sources}
    for path in (out / "policy/policy.json", out / "policy.so", out / "policy.cmake"):
        assert b"private-work" not in path.read_bytes(), path
