"""What is reported is what the user's own build gives with the delivered file."""

import contextlib
import dataclasses
import os
from unittest import mock

import pytest
from builds import database, run, write
from linked_builds import shipped_sizes
from support import constant_policy

from compiler_opt import api
from compiler_opt.policy.storage import load_policy
from compiler_opt.run.best import Candidate, is_plain
from compiler_opt.run.stages.start import Start
from compiler_opt.toolchain.workers import Workers

SINK = "volatile int port; __attribute__((noinline)) void sink(int x, int y) { port = x + y; }\n"


def unit(name, shift=0):
    """Statics that have the same names in every unit, and for which inlining pays now and then."""
    text = "void sink(int, int);\n"
    for n in range(8):
        work = "".join(f"sink(x, {k + n});" for k in range(1 + n % 4))
        calls = "".join(f"step{n}(x + {c}); sink({c}, x);" for c in range(1 + (n + shift) % 3))
        text += f"static void step{n}(int x) {{ {work} }}\n"
        text += f"static __attribute__((noinline)) void user{n}(int x) {{ {calls} }}\n"
    return text + f"void {name}(int x) {{ {''.join(f'user{n}(x);' for n in range(8))} }}\n"


class Program:
    def __init__(self, folder, llvm, sources, *flags):
        self.folder, self.llvm, self.names = write(folder, sources), llvm, list(sources)
        self.flags = ["-Oz", "-ffunction-sections", *flags]
        self.link = [
            *self.flags,
            "-nostdlib",
            "-static",
            "-fuse-ld=lld",
            "-Wl,-e,sink",
            "-o",
            "app",
        ]
        database(folder, [(n, [str(llvm.clang), *self.flags, "-c", n]) for n in sources])
        objects = [f"{name.partition('.')[0]}.o" for name in sources]
        link = " ".join([str(llvm.clang), *self.link, *objects])
        self.corpus = folder / "corpus"
        api.extract(folder / "compile_commands.json", self.corpus, links=[link])

    def size(self, plugin=None):
        flags = [plugin.compile_flag, plugin.lto_link_flag] if plugin else []
        run(self.llvm.clang, *self.link, *flags, *self.names, cwd=self.folder)
        return shipped_sizes(self.llvm, self.folder, ["app"])["app"]


@pytest.fixture(scope="module")
def program(tmp_path_factory, llvm):
    sources = {"a.c": unit("a"), "b.c": unit("b", 1) + SINK}
    return Program(tmp_path_factory.mktemp("program"), llvm, sources)


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr("compiler_opt.progress.say", lines.append)
    return lines


def test_tuning_measures_truly_where_lto_renames_statics(llvm, tmp_path):
    sources = {"a.c": unit("a"), "b.c": unit("b", 1), "c.c": unit("c", 2), "sink.c": SINK}
    program = Program(tmp_path, llvm, sources, "-flto", "-Wl,--export-dynamic", "-fPIE")
    program.size()
    result = api.tune(program.corpus, "pretrained", tmp_path / "tuned", compiles=60)
    best = max(point.linked_percent for point in result.curve)
    assert best == result.evaluation.total.linked_percent, "the search saw what the proof sees"
    built = program.size(api.plugin(tmp_path / "tuned", tmp_path / "policy.so"))
    assert result.evaluation.artefacts[0].policy == built


def test_a_best_that_a_fresh_build_belies_gives_way_to_the_next(corpus, tmp_path, said):
    def flattering(_, best):
        """A policy that inlines nothing, with builds that are smaller than any real one."""
        builds = [dataclasses.replace(build) for build in best.builds]
        for build in builds:
            vars(build)["artefact_bytes"] = dict.fromkeys(build.linked, 1)
        return Candidate(constant_policy(best.policy, -5), builds)

    with mock.patch.object(Start, "corrected", flattering):
        result = api.adapt(corpus, tmp_path / "run")
    assert "A fresh build rejects the best policy" in "\n".join(said)
    (measured,) = api.evaluate(corpus, result.policy).evaluations.values()
    assert measured.projects == result.training.evaluation.projects
    assert measured.total.saved > 0 and load_policy(result.policy).layers[-1].kernel.any()
    assert api.adapt(corpus, tmp_path / "run") == result


def picky_clang(folder, llvm, pattern):
    """A clang that fails where its arguments match `pattern`."""
    path = folder / "clang"
    script = f'[[ "$*" = {pattern} ]] && echo "error: no" >&2 && exit 1\nexec "{llvm.clang}" "$@"'
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)
    return Workers(clang=path)


def test_a_module_that_fails_only_under_the_policy_rejects_the_policy(program, tmp_path, said):
    # Only a model that holds a network is so large.
    workers = picky_clang(
        tmp_path, program.llvm, "*b.c.bc* && $(wc -c <$COMPILER_OPT_MODEL) -gt 99999"
    )
    result = api.adapt(program.corpus, tmp_path / "run", workers=workers)
    assert "rejecting a policy: under this policy, module" in "\n".join(said)
    assert is_plain(load_policy(result.policy)) and not result.training.evaluation.set_aside
    assert result.artefacts[0].policy == program.size(result.plugin) == program.size()


def test_a_plugin_that_breaks_the_build_is_never_put_in_place(program, tmp_path):
    workers = picky_clang(tmp_path, program.llvm, "*policy.so*b.c.bc*")
    with pytest.raises(api.CompilerOptError, match="breaks the build"):
        api.adapt(program.corpus, tmp_path / "run", workers=workers)
    assert not (tmp_path / "run/policy.so").exists()


def test_stopped_before_any_one_file_is_put_in_place_the_same_command_goes_on(program, tmp_path):
    class Stopped(BaseException):
        pass

    def replace(source, target):
        name = os.path.relpath(target, out)
        if not name.startswith(("..", "state/cache", ".partial")) and name not in stops:
            stops.append(name)
            raise Stopped
        real(source, target)

    out, real, stops, result = tmp_path / "run", os.replace, [], None
    with mock.patch("os.replace", replace):
        while not result:
            with contextlib.suppress(Stopped):
                result = api.adapt(program.corpus, out)
    assert {"inputs.json", "state/checkpoint.npz", "result.json", "policy.so"} <= set(stops)
    assert result.artefacts == api.adapt(program.corpus, tmp_path / "whole").artefacts
    assert result.artefacts[0].policy == program.size(result.plugin)
