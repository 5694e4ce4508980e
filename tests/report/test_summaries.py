"""What the terminal and the CSV say about each kind of result."""

import csv
import dataclasses
import re

import pytest
from builds import database, run, write
from evaluations import firmware
from support import constant_policy

from compiler_opt.policy.storage import save_policy
from compiler_opt.report.spreadsheet import write_csv
from compiler_opt.report.tables import show_evaluations
from compiler_opt.report.wording import fit
from compiler_opt.rollout.savings import Artefact, Evaluation, Saving


@pytest.fixture
def shown(capsys):
    def show(*evaluations):
        show_evaluations({f"p{n}": evaluation for n, evaluation in enumerate(evaluations)})
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return show


def test_real_links_are_told_in_shipped_bytes(shown):
    lines = shown(firmware("[red]app\a"))
    assert {
        "boot.elf 1,000 900 10.00%",
        "[red]app\\x07 3,000 2,900 3.33%",
        "total 4,000 3,800 5.00%",
        "boot.elf: now fits (was 40 bytes over)",
        "the full LTO round 20 0.50%",
        "the starting policy 100 2.50%",
        "training 50 1.25%",
        "tuning 30 0.75%",
        "void f<...>() 8 208",
        "[red]app\\x07: reset 1,200 1,208 pointer in g()",
    } <= set(lines)
    text = "\n".join(lines).lower()
    assert "shipped bytes" in text and "estimate" not in text and "object" not in text


def test_an_estimate_says_so_and_what_it_assumes(shown):
    projects = (Saving("native", 1, 500, 400, 200, 150), Saving("bitcode", 1, 0, 0, 100, 90))
    lines = shown(Evaluation(projects, estimate="--icf all"))
    assert "Linked bytes are an estimate: --icf all." in lines
    assert {"native 1 200 150 25.00% 500 400 20.00%", "bitcode 1 100 90 10.00%"} <= set(lines)
    assert "shipped" not in "".join(lines)
    mixed = shown(dataclasses.replace(firmware("app"), estimate="--icf all"))
    assert {"Linked bytes are partly an estimate: --icf all.", "app 3,000 2,900 3.33%"} <= set(
        mixed
    )


def test_each_of_several_policies_has_its_own_notes(shown):
    broken = dataclasses.replace(firmware("app"), link_errors=("app: undefined symbol g",))
    lines = shown(firmware("app"), broken)
    assert "app 3,000 2,900 3.33% 2,900 3.33%" in lines
    assert [line[:3] for line in lines if "breaks a link" in line] == ["[2]"]
    assert lines[-1] == "app: undefined symbol g"


@pytest.mark.parametrize(
    ("overflow", "words"),
    [
        ((0, 0), ""),
        ((1200, 0), "now fits (was 1,200 bytes over)"),
        ((1200, 30), "still 30 bytes over (was 1,200)"),
        ((0, 30), "NO LONGER FITS: 30 bytes over"),
    ],
)
def test_whether_firmware_fits(overflow, words):
    assert fit(Artefact("a.elf", 1, 1, *overflow)) == words


def test_the_csv_keeps_its_first_columns_and_adds_the_rest(tmp_path):
    write_csv({"p": firmware("=app")}, tmp_path / "out.csv")
    project, boot, app, total = csv.DictReader((tmp_path / "out.csv").open())
    assert ",".join(list(total)[:9]) == (
        "policy,project,modules,heuristic_linked,policy_linked,linked_percent,"
        "heuristic_object,policy_object,object_percent"
    )
    assert list(project.values())[:9] == ["p", "board", "2", "4000", "3800", "5.0", "", "", ""]
    assert (boot["project"], boot["policy_linked"], boot["heuristic_overflow"]) == ("", "900", "40")
    assert app["artefact"] == "'=app"
    assert (total["estimate"], total["saved_by_tuning"], total["policy_frame"]) == ("", "30", "208")


def test_evaluate_fails_a_policy_under_which_the_link_fails(cli, llvm, random_policy, tmp_path):
    source = """
    volatile int port;
    static void check(int x, int y) { port = x == y; }
    int main(void) { check(1, 9); check(9, 1); }
    """
    script = "SECTIONS { /DISCARD/ : { *(.text.check) } } INSERT AFTER .text;"
    tree = write(tmp_path / "tree", {"a.c": source, "a.ld": script})
    compile_it = f"{llvm.clang} -Oz -ffunction-sections -c a.c -o a.o"
    link_it = f"{llvm.clang} -fuse-ld=lld -Wl,-T,a.ld a.o -o app"
    database(tree, [("a.c", compile_it)])
    for command in (compile_it, link_it):
        run(*command.split(), cwd=tree)
    assert cli("extract", tree, "--link", link_it, "--out", tmp_path / "corpus").status == 0
    save_policy(constant_policy(random_policy(), -5), tmp_path / "never")
    outcome = cli("evaluate", tmp_path / "corpus", "--policy", tmp_path / "never")
    assert outcome.status == 4 and "breaks a link" in outcome.err
    assert "discarded" in outcome.out and re.search(r"^app .* 0\.00%", outcome.out, re.MULTILINE)
