import dataclasses
import re
import subprocess

import numpy as np
import pytest
from support import FLAGS, make_corpus

from compiler_opt.attribution.explain import explain
from compiler_opt.policy import blob
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.importance import influences
from compiler_opt.policy.policy import Override
from compiler_opt.policy.storage import save_policy
from compiler_opt.toolchain.demangle import demangle
from compiler_opt.toolchain.plugin_build import write_deployed_plugin

SOURCE = """
void sink(int);
namespace zoo {
template <class T> struct Pen {
  T count;
  void feed(int n) const { sink(n); sink(count); sink(n + 2); sink(n * 7); sink(9); }
};
template <class T> Pen<T> &operator<<(Pen<T> &pen, T n) { pen.count += n; return pen; }
}
extern "C" void morning(zoo::Pen<int> &pen, int n) { pen.feed(n); pen << n; }
extern "C" void evening(zoo::Pen<int> &pen) { pen.feed(4); }
extern "C" int idle() { return 1; }
"""
FEED = "_ZNK3zoo3PenIiE4feedEi"


@pytest.fixture(scope="module")
def zoo(llvm, tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("zoo"), llvm, {"zoo": {"zoo.cpp": SOURCE}})


@pytest.fixture(scope="module")
def policy(random_policy):
    """Inlines exactly the calls that have a constant argument."""
    policy = random_policy()
    vocabulary = {**policy.vocabulary, "nr_ctant_params": np.float32([0, 0, 0, 1])}
    kernel = np.zeros((2 * len(policy.used), 1), np.float32)
    kernel[2 * policy.used_names.index("nr_ctant_params")] = 2  # quantiles: -0.25 and 0.75
    layers = (Layer(kernel, np.float32([0])),)
    return dataclasses.replace(policy, vocabulary=vocabulary, layers=layers)


@pytest.fixture(scope="module")
def folder(policy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    save_policy(policy, folder)
    return folder


def test_the_ranking_finds_the_one_feature_that_decides(cli, corpus, folder):
    result = cli("explain", corpus, "--policy", folder, "--json").json
    first, *others = result["ranking"]
    assert first["feature"] == "nr_ctant_params"
    share = result["policy_inlines"] / result["decisions"]
    assert first["flipped_percent"] == pytest.approx(200 * share * (1 - share), abs=2)
    assert others and all(row["flipped_percent"] == row["score_shift"] == 0 for row in others)
    table = cli("explain", corpus, "--policy", folder, "--top", 2).out
    assert re.search(rf"nr_ctant_params .* {first['flipped_percent']:.2f}%", table)
    assert f"{len(others) - 1} more features" in table


def test_call_sites_show_both_choices_and_the_reason(cli, zoo, folder):
    sites = cli("explain", zoo, "--policy", folder, "--function", FEED, "--json").json["call_sites"]
    by_caller = {site["caller"]: site for site in sites}
    assert {site["callee"] for site in sites} == {"zoo::Pen<int>::feed(int) const"}
    assert {name: (s["heuristic_inlines"], s["inlined"]) for name, s in by_caller.items()} == {
        "morning": (False, False),
        "evening": (False, True),
    }
    reason = {"feature": "nr_ctant_params", "value": [1], "typical": 0, "effect": 2}
    assert by_caller["evening"]["influences"] == [reason]
    text = cli("explain", zoo, "--policy", folder, "--function", "evening").out
    assert "heuristic: keep, policy: inline (score +1.50)" in text
    assert "+2.00  nr_ctant_params = 1 (typical 0)" in text
    assert "call to zoo::Pen<...>::feed(int) const" in text
    full = cli("explain", zoo, "--policy", folder, "--function", "evening", "--full-names").out
    assert "call to zoo::Pen<int>::feed(int) const" in full


@pytest.mark.parametrize(
    ("name", "callers"),
    [
        ("zoo::Pen<int>::feed(int) const", ["evening", "morning"]),
        ("zoo::Pen<int>::feed", ["evening", "morning"]),
        ("zoo::Pen<...>::feed(int) const", ["evening", "morning"]),
        ("Pen::feed", ["evening", "morning"]),
        ("feed(int)", ["evening", "morning"]),
        ("operator<<", ["morning"]),
        ("zoo::operator<< <int>", ["morning"]),
        ("morning", ["morning", "morning"]),
        ("idle", []),
    ],
)
def test_a_function_is_found_by_any_of_its_names(zoo, policy, name, callers):
    assert sorted(s.caller for s in explain(zoo, policy, function=name).call_sites) == callers


@pytest.mark.parametrize(
    ("name", "message"),
    [("Pen::fed", "did you mean zoo::Pen::feed"), ("eed", "no function named"), (" ", "is empty")],
)
def test_an_unknown_function(cli, zoo, folder, name, message):
    outcome = cli("explain", zoo, "--policy", folder, "--function", name)
    assert outcome.status == 1 and message in outcome.err


def test_a_corpus_without_decisions(cli, llvm, folder, tmp_path):
    corpus = make_corpus(tmp_path, llvm, {"p": {"a.c": "int f(void) { return 1; }"}})
    outcome = cli("explain", corpus, "--policy", folder)
    assert outcome.status == 1 and "no inlining decision" in outcome.err


def test_a_policy_that_follows_the_heuristic_has_no_ranking(zoo, policy):
    result = explain(zoo, dataclasses.replace(policy, follows_heuristic=True), function="morning")
    assert result.ranking == () and result.disagreements == 0
    assert [(site.score, site.influences) for site in result.call_sites] == [(None, ())] * 2


@pytest.mark.parametrize("seed", range(3))
def test_an_influence_is_what_the_typical_value_would_change(
    random_policy, heuristic_decisions, seed
):
    policy = random_policy("extended", seed)
    values = heuristic_decisions[0].select(policy.used_names)[:20]
    starts = dict(
        zip(policy.used_names, np.cumsum([0, *(f.width for f in policy.used)]), strict=False)
    )
    for row, reasons in zip(values, influences(policy, values, 3), strict=True):
        assert len(reasons) == 3 and abs(reasons[0].effect) >= abs(reasons[2].effect)
        for reason in reasons:
            changed = row.copy()
            changed[starts[reason.feature] :][: len(reason.value)] = reason.typical
            actual, typical = policy.scores(np.stack([row, changed]))
            assert reason.effect == pytest.approx(actual - typical, abs=1e-4)


def test_odd_symbols_stand_for_themselves(llvm):
    odd = ["main", "@file", "--help", "_Z", "_Znonsense", "two\nlines", "_Z1fv extra", "\udcff"]
    for tool in (llvm, None):
        assert demangle([*odd, "_Z1fi"], tool) == {**{s: s for s in odd}, "_Z1fi": "f(int)"}


def test_the_plugins_remarks_tell_the_same_story(each_llvm, zoo, policy, tmp_path):
    shift = "_ZN3zoolsIiEERNS_3PenIT_EES4_S2_"
    tuned = dataclasses.replace(policy, overrides={"zoo/zoo.cpp": (Override(None, shift, True),)})
    plugin = tmp_path / "policy.so"
    write_deployed_plugin(each_llvm, blob.encode(tuned), plugin)

    def remarks(flag):
        command = [each_llvm.clang, *FLAGS, f"-fpass-plugin={plugin}", flag, "-c", "zoo/zoo.cpp"]
        done = subprocess.run(
            [*command, "-o", tmp_path / "o"], cwd=zoo / "src", capture_output=True, text=True
        )
        return sorted(re.findall(r"zoo\.cpp:(\d+):\d+: remark: (.*) \[-R", done.stderr))

    by = "by the compiler-opt policy"
    assert remarks("-Rpass=inline") == [
        ("10", f"'{shift}' inlined into 'morning' {by} (tuned by name)"),
        ("11", f"'{FEED}' inlined into 'evening' {by} (score +1.50)"),
    ]
    assert [remark for remark in remarks("-Rpass-missed=inline") if by in remark[1]] == [
        ("10", f"'{FEED}' not inlined into 'morning' {by} (score -0.50)")
    ]
    sites = explain(zoo, tuned, function="morning").call_sites
    assert sorted((s.inlined, s.tuned, s.score) for s in sites) == [
        (False, False, -0.5),
        (True, True, -0.5),
    ]
