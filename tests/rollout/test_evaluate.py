import csv
import json
import shlex
import shutil
import subprocess

import pytest
from support import FLAGS, constant_policy, make_corpus, sample_sources

from compiler_opt.errors import CompilerOptError
from compiler_opt.evaluate import evaluate
from compiler_opt.policy import blob
from compiler_opt.policy.storage import load_policy, save_policy
from compiler_opt.rollout.failures import Failures
from compiler_opt.toolchain.compile import CompileError
from compiler_opt.toolchain.plugin_build import write_deployed_plugin


@pytest.fixture(scope="module")
def policies(random_policy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    save_policy(constant_policy(random_policy(), -1), folder / "never")
    save_policy(constant_policy(random_policy(), 1), folder / "always")
    return folder / "never", folder / "always"


def measured_by_llvm(llvm, bitcode, flags, folder):
    """(object bytes, linked bytes) from the driver, lld and llvm-size alone."""

    def text(paths):
        table = subprocess.check_output([llvm.tool("llvm-size"), *paths], text=True)
        return sum(int(row.split()[0]) for row in table.splitlines()[1:])

    objects = [folder / f"{path.name}.o" for path in bitcode]
    for path, out in zip(bitcode, objects, strict=True):
        subprocess.run([llvm.clang, *FLAGS, *flags, "-c", path, "-o", out], check=True)
    link = ["-static", "-e0", "--icf=all", "--unresolved-symbols=ignore-all"]
    subprocess.run([llvm.tool("ld.lld"), *link, *objects, "-o", folder / "linked"], check=True)
    return text(objects), text([folder / "linked"])


def test_bytes_are_those_that_llvms_own_tools_measure(cli, llvm, corpus, policies, tmp_path):
    result = cli("evaluate", corpus, "--policy", policies[0], "--json").json
    evaluation = result["evaluations"][str(policies[0])]
    plugin = tmp_path / "policy.so"
    write_deployed_plugin(llvm, blob.encode(load_policy(policies[0])), plugin)
    assert [row["name"] for row in evaluation["projects"]] == ["shop", "calc"]
    for row in evaluation["projects"]:
        bitcode = sorted((corpus / row["name"]).glob("*.bc"))
        for side, flags in (("heuristic", []), ("policy", [f"-fpass-plugin={plugin}"])):
            sizes = row[f"{side}_object"], row[f"{side}_linked"]
            assert sizes == measured_by_llvm(llvm, bitcode, flags, tmp_path)
    total = evaluation["total"]
    assert total["policy_linked"] == sum(row["policy_linked"] for row in evaluation["projects"])
    assert total["linked_percent"] < 0
    assert total["linked_percent"] == pytest.approx(
        100 - 100 * total["policy_linked"] / total["heuristic_linked"]
    )


def test_policies_side_by_side_and_as_csv(cli, corpus, policies, tmp_path):
    flags = [word for policy in policies for word in ("--policy", policy)]
    outcome = cli("evaluate", corpus, *flags, "--csv", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").open()))
    assert [row["project"] for row in rows] == ["shop", "calc", "total"] * 2
    (total_line,) = (line for line in outcome.out.splitlines() if line.startswith("total"))
    for number, (policy, row) in enumerate(zip(policies, rows[2::3], strict=True), 1):
        alone = evaluate(corpus, load_policy(policy)).evaluations["policy 1"].total
        assert (row["policy"], int(row["policy_linked"])) == (str(policy), alone.policy_linked)
        assert f"[{number}] {policy}" in outcome.out
        assert f"{alone.linked_percent:.2f}%" in total_line
    assert rows[2]["policy_linked"] != rows[5]["policy_linked"]


def test_names_stay_text_in_the_table_and_the_csv(cli, llvm, policies, tmp_path):
    names = ["=1+1", "@SUM(A1)", " +2", "-x", '[bold]a,"b" :smile:', "bell\a"]
    source = {"parse.c": sample_sources("calc")["parse.c"]}
    corpus = make_corpus(tmp_path / "c", llvm, {"calc": source})
    projects = {name: [f"{index}.c"] for index, name in enumerate(names)}
    for (module,) in projects.values():
        for suffix in ("bc", "cmd"):
            shutil.copy(corpus / f"calc/parse.c.{suffix}", corpus / f"{module}.{suffix}")
    modules = [module for (module,) in projects.values()]
    description = {"modules": modules, "has_thinlto": False, "projects": projects}
    (corpus / "corpus_description.json").write_text(json.dumps(description))
    outcome = cli("evaluate", corpus, "--policy", policies[0], "--csv", tmp_path / "out.csv")
    assert names[4] in outcome.out and "\a" not in outcome.out
    cells = [row["project"] for row in csv.DictReader((tmp_path / "out.csv").open())]
    assert cells == ["'=1+1", "'@SUM(A1)", "' +2", "'-x", names[4], "bell\\x07", "total"]


def test_min_saving_sets_the_exit_status(cli, corpus, policies):
    total = evaluate(corpus, policies[0]).evaluations[str(policies[0])].total
    command = ("evaluate", corpus, "--policy", policies[0])
    assert cli(*command, f"--min-saving={total.linked_percent}").status == 0
    stale = cli(*command, f"--min-saving={total.linked_percent + 0.01}%")
    assert stale.status == 3 and "less than --min-saving" in stale.err and "total" in stale.out
    between = f"--min-saving={(total.linked_percent + total.object_percent) / 2}"
    statuses = {cli(*command, between, "--objective", o).status for o in ("linked", "object")}
    assert statuses == {0, 3}
    for bad in ("nan", "much", "101"):
        assert cli(*command, "--min-saving", bad).status == 2


def test_a_module_that_fails_only_under_the_policy_counts_on_neither_side(
    cli, llvm, corpus, policies, tmp_path
):
    clang = tmp_path / "clang"
    clang.write_text(
        f'#!/bin/sh\ncase "$*" in *-fpass-plugin*parse.c.bc*) kill -SEGV $$;; esac\n'
        f'exec {llvm.clang} "$@"\n'
    )
    clang.chmod(0o755)
    result = cli("evaluate", corpus, "--policy", policies[0], "--clang", clang, "--json").json
    (evaluation,) = result["evaluations"].values()
    (failure,) = evaluation["set_aside"]
    assert failure["module"] == "calc/parse.c" and "crashed" in failure["cause"]
    calc = evaluation["projects"][1]
    rest = measured_by_llvm(llvm, [corpus / "calc/version.c.bc"], [], tmp_path)
    assert (calc["modules"], calc["heuristic_object"], calc["heuristic_linked"]) == (1, *rest)
    assert calc["linked_percent"] == calc["object_percent"] == 0


def failing_clang(llvm, folder, pattern):
    """Passes a bad flag when the command matches."""
    clang = folder / "my clang"
    bad = f'case "$*" in {pattern}) set -- "$@" -fno-such-flag;; esac'
    clang.write_text(f'#!/bin/sh\n{bad}\nexec {llvm.clang} "$@"\n')
    clang.chmod(0o755)
    return clang


def test_a_failure_is_shown_with_a_command_that_reproduces_it(
    cli, llvm, corpus, policies, tmp_path
):
    clang = failing_clang(llvm, tmp_path, "*calc/*.c.bc*")
    outcome = cli("evaluate", corpus, "--policy", policies[0], "--clang", clang)
    assert outcome.status == 0 and "2 module(s) set aside" in outcome.out
    command = outcome.out.split("reproduce it with: ")[1].splitlines()[0]
    again = subprocess.run(shlex.split(command), capture_output=True, text=True)
    assert again.returncode != 0 and again.stderr.splitlines()[0] in outcome.out


def test_many_failures_stop_it_with_their_common_cause(cli, llvm, corpus, policies, tmp_path):
    clang = failing_clang(llvm, tmp_path, "*shop/*.cpp.bc*")
    outcome = cli("evaluate", corpus, "--policy", policies[0], "--clang", clang)
    assert outcome.status == 1 and not outcome.out
    assert "3 of 5 modules have failed" in outcome.err and "-fno-such-flag'" in outcome.err


def failure(number, cause="clang failed", message="error: no such thing"):
    return CompileError(
        f"m{number}", cause, f"/src/m{number}.bc:{number}: {message}", f"cc {number}"
    )


@pytest.mark.parametrize(
    ("modules", "successes", "tolerated"),
    [(1, 0, 0), (2, 0, 1), (5, 2, 2), (40, 29, 10), (50_000, 0, 19), (50_000, 300, 300)],
)
def test_how_many_failures_are_too_many(modules, successes, tolerated):
    failures = Failures(modules)
    for _ in range(successes):
        assert failures.screen("compiled") == "compiled"
    for number in [*range(tolerated)] * 2:  # failing again is no new failure
        assert failures.screen(failure(number)) is None
    assert len(failures.set_aside) == tolerated
    with pytest.raises(CompilerOptError, match=f"{tolerated + 1} of {modules} modules"):
        failures.screen(failure(tolerated))


def test_the_common_cause_is_found_through_differing_paths():
    failures = Failures(5)
    failures.screen(failure(0, message="error: something rare"))
    failures.screen(failure(1))
    with pytest.raises(CompilerOptError, match=r"(?s)in 2 of them.*m1.*no such thing.*cc 1"):
        failures.screen(failure(2))
