"""policy.json with a wrong type or range, and as editors save it."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from compiler_opt.errors import CompilerOptError
from compiler_opt.policy.passes import Function
from compiler_opt.policy.storage import SHIPPED, from_data, load_policy, to_data
from compiler_opt.toolchain.decisions import PHASES

FIXTURES = Path(__file__).parents[1] / "fixtures"
OVERRIDE = {"caller": None, "callee": "f", "inline": True, "fingerprint": 1}
FEATURE = {"name": "f", "source": "llvm", "dtype": "int64", "shape": [1]}


@pytest.fixture
def path(tmp_path):
    return shutil.copytree(SHIPPED["llvm"], tmp_path / "policy") / "policy.json"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("follows_heuristic", "false", "Expected `bool`, got `str` - at `$.follows_heuristic`"),
        ("growth_limit", 0, ">= 1 - at `$.growth_limit`"),
        ("growth_limit", 1 << 64, "$.growth_limit"),
        ("growth_limit", float("inf"), "$.growth_limit"),
        ("max_frame_growth", -1, "$.max_frame_growth"),
        ("link_round", "no", "$.link_round"),
        ("phases", {"link": "network"}, "$.phases"),
        ("phases", {"no-lto": "always"}, "$.phases"),
        ("phases", {"full-link": "defer"}, "no link to defer to"),
        ("layers", True, "$.layers"),
        ("unused", "threshold", "$.unused"),
        ("format_version", 99, "has version 99"),
        ("features", [{**FEATURE, "shape": [-1]}], "$.features[0].shape[0]"),
        ("features", [{**FEATURE, "dtype": "object"}], "$.features[0].dtype"),
        ("census", {"programs": 0, "sources": {"a.c": -1}}, "$.census.sources"),
        ("census", {"programs": 0, "sources": {"a.c": 0}}, "a program that it does not have"),
        ("overrides", {"a.c": [{**OVERRIDE, "inline": "no"}]}, ".inline`"),
        ("overrides", {"a.c": [{**OVERRIDE, "fingerprint": 1 << 32}]}, ".fingerprint`"),
    ],
)
def test_a_wrong_type_or_range_is_named(path, key, value, message):
    path.write_text(json.dumps({**json.loads(path.read_text()), key: value}))
    with pytest.raises(CompilerOptError) as refusal:
        load_policy(path.parent)
    assert message in str(refusal.value) and str(path.parent) in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_it_reads_back_whole_however_it_was_saved(path, encoding, newline):
    not_utf8 = {"é\udcff.c": [{**OVERRIDE, "callee": "\udcfe"}]}
    stored = {**to_data(load_policy(path.parent))[0], "overrides": not_utf8}
    path.write_text(json.dumps(stored, indent=1), encoding, newline=newline)
    assert json.dumps(to_data(load_policy(path.parent))[0]) == json.dumps(stored)


@pytest.mark.parametrize(
    ("folder", "modes", "link_round", "bound"),
    [
        ("run-v1/tuned/policy", ["network"] * 5, False, 256),
        ("policy-v2", ["network", None, "heuristic", "defer", "network"], True, 64),
        ("policy-v3", ["network", None, "heuristic", "defer", "network"], True, 64),
    ],
)
def test_each_format_opens_and_is_written_as_it_was(folder, modes, link_round, bound):
    """Stored runs resume by a digest of `to_data`."""
    policy = dataclasses.replace(stored := load_policy(FIXTURES / folder), follows_heuristic=False)
    assert [policy.mode(phase) for phase in PHASES] == modes
    assert (policy.link_round, policy.max_frame_growth) == (link_round, bound)
    written = json.loads((FIXTURES / folder / "policy.json").read_text())
    written.pop("generator", None)
    assert json.dumps(to_data(stored)[0]) == json.dumps(written)


def test_passes_open_whole():
    passes, function = load_policy(FIXTURES / "policy-v3").passes, Function("parse", 7)
    assert passes.entries == {function: {"link:skip:instcombine#3", "code:again:gvn"}}
    assert passes.saved == {function: 12}
    assert passes.everywhere == {"build:set:outliner-benefit-threshold=3"}
    assert passes.network.chooses == ("code:skip:machine-cse",)
    assert passes.network.ranks == ("link:skip:licm",)


def test_placed_functions_are_stored():
    policy = dataclasses.replace(load_policy("pretrained"), placed=frozenset({"erase", "write"}))
    description, arrays = to_data(policy)
    assert (description["format_version"], description["placed"]) == (3, ["erase", "write"])
    assert from_data(description, arrays).placed == policy.placed
