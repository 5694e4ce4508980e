"""A cold-only policy in builds for speed: where it decides, and where it must not."""

import dataclasses
import re
import subprocess

import pytest
from builds import database, modules_of, run, write
from linked_builds import extracted, recorded, replayed_sizes, shipped_sizes
from support import constant_policy

from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.profiles import has_profile
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.plugin import plugin
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.toolchain import cc1
from compiler_opt.toolchain.compile import compile_module
from compiler_opt.toolchain.module import Module

# `mix` is too large for PGO's pre-inliner, and for LLVM in a cold caller. `main` is entered once.
PROGRAM = """
int printf(const char *, ...);
volatile unsigned sink;
#define STEP(n) sink = sink * x + n;
#define STEPS(n) STEP(n) STEP(n + 1) STEP(n + 2) STEP(n + 3) STEP(n + 4) STEP(n + 5)
#define APART __attribute__((noinline))
unsigned mix(unsigned x) { STEPS(1) STEPS(7) STEPS(13) STEPS(19) return sink; }
APART unsigned often(unsigned x) { return mix(x) + 1; }
APART __attribute__((cold)) unsigned said_to_be_cold(unsigned x) { return mix(x) + 2; }
APART __attribute__((minsize)) unsigned small(unsigned x) { return mix(x) + 3; }
APART unsigned never(unsigned x) { return mix(x) + mix(x + 1); }
#ifdef NEWER
APART unsigned unprofiled(unsigned x) { return mix(x) + 4; }
#endif
int main(int count, char **arguments) {
  unsigned sum = count > 5 ? never(count) : 0;
  for (unsigned i = 0; i < 100000; ++i) sum += mix(i) + often(i) + said_to_be_cold(i) + small(i);
  printf("%u\\n", sum);
}
"""
INSTRUMENTATION = {"ir": "-fprofile-generate", "clang": "-fprofile-instr-generate"}


@pytest.fixture(scope="module")
def profiles(llvm, tmp_path_factory):
    """A folder with a.c, and a profile of it for each kind of instrumentation."""
    folder = write(tmp_path_factory.mktemp("profiles"), {"a.c": PROGRAM})
    for kind, flag in INSTRUMENTATION.items():
        run(llvm.clang, "-O2", flag, "-fuse-ld=lld", "a.c", "-o", kind, cwd=folder)
        run("env", f"LLVM_PROFILE_FILE={kind}.raw", f"./{kind}", cwd=folder)
        run(llvm.tool("llvm-profdata"), "merge", f"{kind}.raw", "-o", f"{kind}.prof", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def always(random_policy):
    policy = constant_policy(random_policy(), 5)
    phases = load_policy("pretrained-1").phases
    return dataclasses.replace(policy, phases=phases, link_round=True, growth_limit=100)


@pytest.fixture(scope="module")
def deployed(always, tmp_path_factory):
    return plugin(always, tmp_path_factory.mktemp("plugin") / "policy.so", cold_only=True)


def callers(decisions):
    return {decisions.names[site["caller"]] for site in decisions.sites}


@pytest.mark.parametrize(("kind", "level"), [("ir", "-O2"), ("ir", "-O3"), ("clang", "-O2")])
def test_it_decides_only_in_what_the_profile_shows_cold(llvm, profiles, deployed, kind, level):
    flags = [level, "-DNEWER", f"-fprofile-use={kind}.prof", deployed.compile_flag]
    command = [llvm.clang, *flags, "-Rpass=inline", "-Rpass-missed=inline", "-c", "a.c"]
    remarks = subprocess.run(command, cwd=profiles, capture_output=True, text=True).stderr
    assert re.findall(r"into '(\w+)' by the compiler-opt policy", remarks) == ["never"] * 2


def test_the_other_functions_keep_their_code(llvm, profiles, deployed):
    def functions(*flags):
        flags = ["-O2", "-DNEWER", "-fprofile-use=ir.prof", *flags]
        text = run(llvm.clang, *flags, "-S", "-o-", "a.c", cwd=profiles)
        return dict(re.findall(r"(?ms)^(\w+): +# @(.*?)\.Lfunc_end", text))

    plain, ours = functions(), functions(deployed.compile_flag)
    assert len(plain) == 7
    assert [name for name in plain if plain[name] != ours[name]] == ["never"]


@pytest.mark.parametrize("flags", ["-O2 -c", "-Oz -c", "-O3 -flto=thin -c", "-O2 -flto"])
def test_without_a_profile_nothing_changes(llvm, profiles, deployed, flags):
    def built(*more):
        run(llvm.clang, *flags.split(), "-fuse-ld=lld", *more, "a.c", "-o", "out", cwd=profiles)
        return (profiles / "out").read_bytes()

    assert built(deployed.compile_flag, deployed.lto_link_flag) == built()


@pytest.mark.parametrize(
    ("kind", "lto"), [("ir", ""), ("clang", ""), ("ir", "-flto=thin"), ("ir", "-flto")]
)
def test_evaluate_reports_the_real_build(
    llvm, profiles, always, deployed, cli, tmp_path, kind, lto
):
    tree, profile = write(tmp_path / "tree", {"a.c": PROGRAM}), tmp_path / "tree/a.prof"
    profile.write_bytes((profiles / f"{kind}.prof").read_bytes())
    flags = f"{llvm.clang} -O2 {lto} -fprofile-use={profile}"
    script = f"{flags} $1 -c a.c && {flags} $2 -fuse-ld=lld a.o -o app"
    recording = recorded(tree, "sh", "-c", script)
    plain, printed = shipped_sizes(llvm, tree, ["app"]), run(tree / "app")
    result = extracted(tree, recording.path)
    assert "only with --cold-only" in result.notes[0]
    run("sh", "-c", script, "sh", deployed.compile_flag, deployed.lto_link_flag, cwd=tree)
    ours = shipped_sizes(llvm, tree, ["app"])
    assert ours != plain and run(tree / "app") == printed

    profile.unlink()
    assert replayed_sizes(llvm, result.corpus) == plain
    save_policy(always, tmp_path / "policy")
    outcome = cli(
        "evaluate", result.corpus, "--policy", tmp_path / "policy", "--cold-only", "--json"
    )
    (total,) = (evaluation["total"] for evaluation in outcome.json["evaluations"].values())
    assert (total["heuristic_linked"], total["policy_linked"]) == (plain["app"], ours["app"])


def test_the_baseline_logs_the_same_calls_and_changes_nothing(llvm, profiles, always, tmp_path):
    command = f"{llvm.clang} -O2 -fprofile-use=ir.prof -c a.c"
    extract(database(profiles, [("a.c", command)]), tmp_path / "corpus")
    (module,) = modules_of(tmp_path / "corpus", llvm)
    baseline, ours = (
        compile_module(llvm, module, advisor_for(llvm, policy, cold_only=True))
        for policy in (None, always)
    )
    assert callers(baseline.decisions) == callers(ours.decisions) == {"never"}
    assert baseline.object_file == compile_module(llvm, module).object_file != ours.object_file


def test_a_profile_is_found_in_ir_that_is_already_optimised(llvm, profiles, tmp_path):
    command = f"{llvm.clang} -O2 -flto -fprofile-use=ir.prof -c a.c"
    extract(database(profiles, [("a.c", command)]), tmp_path / "corpus")
    (module,) = modules_of(tmp_path / "corpus", llvm)
    assert not cc1.uses_profile(module.arguments) and has_profile(module)


SAMPLED = """
int out(int), fill(char *);
int leaf(int x) { return out(x) + 1; }
int inner(int x) { return leaf(x) + 2; }
int missed(int x) { return inner(x) + 3; }
int tiny(int x) { char bytes[64]; return fill(bytes) + out(x) + out(x + 1) + out(x + 2); }
int unseen(int x) { return leaf(x) + tiny(x); }
int hot(int x) {
  x = missed(x) + tiny(x);
  return x > 9 ? hot(x) : x;
}
"""


def sampled(llvm, folder, policy, *flags):
    """SAMPLED compiled with samples in `hot` alone: (the plain result, that with the policy)."""
    write(folder, {"a.c": SAMPLED, "samples": "hot:90000:9000\n 1: 9000\n 2: 9000\n"})
    flags = ["-O2", "-gline-tables-only", f"-fprofile-sample-use={folder}/samples", *flags]
    emit = ["-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", "a.c"]
    run(llvm.clang, *flags, *emit, cwd=folder)
    arguments = ("-cc1", "-emit-obj", "-O2", f"-fprofile-sample-use={folder}/samples")
    module = Module("a.c", folder / "a.bc", arguments)
    advisor = advisor_for(llvm, policy, cold_only=True)
    return compile_module(llvm, module), compile_module(llvm, module, advisor)


def test_a_function_without_samples_is_cold_only_if_they_are_accurate(each_llvm, always, tmp_path):
    plain, ours = sampled(each_llvm, tmp_path, always)
    assert not len(ours.decisions) and ours.object_file == plain.object_file


def test_what_hot_code_may_inline_is_not_cold(each_llvm, always, tmp_path):
    """`missed` and `inner` have no samples either."""
    _, ours = sampled(each_llvm, tmp_path, always, "-fprofile-sample-accurate")
    assert callers(ours.decisions) == {"unseen"}


def test_the_stack_rule_does_not_overrule_llvm_in_hot_code(llvm, always, tmp_path):
    """The policy inlines `tiny` where LLVM would not, and `hot` is tail-recursive."""
    builds = sampled(llvm, tmp_path, always, "-fprofile-sample-accurate")
    plain, ours = (dict(build.frames()) for build in builds)
    assert plain[b"unseen"] < 64 < ours[b"unseen"]
    assert ours[b"hot"] == plain[b"hot"] > 64


def test_it_adds_no_round_to_a_link(always):
    assert always.link_round and not dataclasses.replace(always, cold_only=True).link_round


def test_a_corpus_without_a_profile_is_refused(corpus, cli):
    outcome = cli("evaluate", corpus, "--policy", "pretrained", "--cold-only")
    assert (outcome.status, "is compiled with a profile" in outcome.err) == (1, True)


@pytest.mark.parametrize(
    "flags", ["-O2", "-O2 -fprofile-use -fno-profile-use", "-O1 -fprofile-use"]
)
def test_other_builds_for_speed_are_not_extracted(tmp_path, flags):
    tree = write(tmp_path / "tree", {"a.c": PROGRAM})
    with pytest.raises(CompilerOptError, match="-O2 or -O3 and a profile"):
        extract(database(tree, [("a.c", f"clang-22 {flags} -c a.c")]), tmp_path / "corpus")


@pytest.mark.parametrize("command", ["launcher", "export"])
def test_only_the_plugin_deploys_it(cli, tmp_path, command):
    policy = dataclasses.replace(load_policy("pretrained-llvm-1"), cold_only=True)
    save_policy(policy, tmp_path / "policy")
    outcome = cli(command, tmp_path / "policy", "--out", tmp_path / "out")
    assert (outcome.status, "cold-only" in outcome.err) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["policy"]


@pytest.mark.parametrize("command", ["adapt", "run"])
def test_adapt_and_run_report_the_rebuilt_size(llvm, profiles, cli, tmp_path, command):
    tree = write(tmp_path / "tree", {"a.c": PROGRAM})
    flags = ["-O2", f"-fprofile-use={profiles}/ir.prof", "-ffunction-sections"]
    link = [str(llvm.clang), "-fuse-ld=lld", "-Wl,--gc-sections", "a.o", "-o", "a"]
    write(tree, {"build.sh": f"{llvm.clang} {' '.join(flags)} $1 -c a.c && {' '.join(link)}\n"})
    recorded(tree, "sh", "build.sh")
    plain, printed = shipped_sizes(llvm, tree, ["a"])["a"], run("./a", cwd=tree)
    budget = ["--compiles", 8, "--gin_bindings", "Counterfactual.steps = 20"] * (command == "run")
    arguments = [command, tmp_path / "recording", *budget, "--json", "--out"]
    assert "--cold-only" in cli(*arguments, tmp_path / "refused").err
    result = cli(*arguments, tmp_path / "run", "--cold-only").json
    assert load_policy(tmp_path / "run").cold_only and result["export"] is None
    run("sh", "build.sh", result["flag"], cwd=tree)
    (artefact,) = result["artefacts"]
    assert artefact["heuristic"] == plain >= artefact["policy"]
    assert (artefact["policy"], printed) == (
        shipped_sizes(llvm, tree, ["a"])["a"],
        run("./a", cwd=tree),
    )
