"""The summary for a pull request, as a Markdown parser reads it."""

import dataclasses
import random
import subprocess

import pytest
from evaluations import firmware
from markdown_it import MarkdownIt
from support import constant_policy

from compiler_opt.export.plugin import plugin
from compiler_opt.policy.storage import save_policy
from compiler_opt.report.markdown import write_markdown
from compiler_opt.rollout.savings import Moved, SetAside


def parsed(path):
    """The tokens of each heading, paragraph and cell."""
    tokens = MarkdownIt("js-default", {"html": True}).parse(path.read_text())
    return [token.children for token in tokens if token.type == "inline"]


def text(path):
    return " | ".join("".join(token.content for token in tokens) for tokens in parsed(path))


def test_it_has_sizes_functions_and_the_stack(tmp_path):
    moved = [Moved("_Z1fIcEvv", "a.cpp", 90, 0)]
    evaluation = dataclasses.replace(firmware("app"), violations=("f is too deep",))
    write_markdown({"p": evaluation}, {"p": moved}, tmp_path / "out.md")
    for part in (
        "p saves 200 shipped bytes (5.00%)",
        "breaks a safety rule: f is too deep",
        "boot.elf: now fits (was 40 bytes over)",
        "app | 3,000 | 2,900 | -100",
        "void f<char>() in a.cpp | 90 | 0 | -90",
        "reset in app; may go deeper by pointer in g() | 1,200 | 1,208 | +8",
        "void f<int>() | 8 | 208 | +200",
    ):
        assert part in text(tmp_path / "out.md")


@pytest.mark.parametrize("seed", range(3))
def test_any_name_stays_text(tmp_path, seed):
    draw = random.Random(seed)
    pieces = ["`", "``", "|", "\\", "*", "_", "<b>", "[a](b)", "@me", "&lt;", "\n", " x", "# "]
    for _ in range(30):
        name = "".join(draw.choices(pieces, k=draw.randrange(6))) + draw.choice("a`|")
        failure = SetAside(name, "crashed", "", "")
        evaluation = dataclasses.replace(firmware(name), link_errors=(name,), set_aside=(failure,))
        write_markdown({name: evaluation}, {name: [Moved(name, name, 1, 2)]}, tmp_path / "out.md")
        tokens = [token for tokens in parsed(tmp_path / "out.md") for token in tokens]
        spans = [token.content for token in tokens if token.type == "code_inline"]
        assert spans.count(name.replace("\n", " ")) >= 6  # the function's may be shortened
        assert {t.type for t in tokens} == {"text", "code_inline", "strong_open", "strong_close"}
        assert "| 1 | 2 | +1" in text(tmp_path / "out.md")


def test_evaluate_lists_a_function_that_only_the_policy_keeps(
    cli, llvm, corpus, random_policy, tmp_path
):
    policy = constant_policy(random_policy(), -1)
    save_policy(policy, tmp_path / "never")
    options = ("--policy", tmp_path / "never", "--markdown", tmp_path / "out.md", "--json")
    result = cli("evaluate", corpus, *options).json
    (evaluation,), (moved,) = result["evaluations"].values(), result["functions"].values()
    summary, total = text(tmp_path / "out.md"), evaluation["total"]
    assert f"adds {-total['saved']:,} linked bytes" in summary and "an estimate" in summary
    changes = [abs(row["policy"] - row["heuristic"]) for row in moved]
    assert changes == sorted(changes, reverse=True) and len(moved) == 10

    new = next(row for row in moved if not row["heuristic"])
    assert f"{new['module']} | 0 | {new['policy']:,} |" in summary
    flag = plugin(policy, tmp_path / "policy.so").compile_flag
    for flags, has_it in (([], False), ([flag], True)):
        source = [corpus / f"{new['module']}.bc", "-Oz", "-S", "-o-"]
        assembly = subprocess.check_output([llvm.clang, *flags, *source], text=True)
        assert (f"\n{new['function']}:" in assembly) == has_it
