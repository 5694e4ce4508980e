"""`train` and `tune`, with real clang in the loop."""

import json
import shutil
import subprocess

import pytest
from support import FLAGS, constant_policy, make_corpus, sample_sources

from compiler_opt.evaluate import evaluate
from compiler_opt.export.plugin import plugin
from compiler_opt.features.spec import Source
from compiler_opt.features.vocabulary import save_vocabulary
from compiler_opt.learn.learners.counterfactual import CounterfactualLearner
from compiler_opt.policy.storage import load_policy
from compiler_opt.quiet_tf import tf
from compiler_opt.report.result import load_result
from compiler_opt.run.commands import train, tune
from compiler_opt.run.store import claimed

QUICK = ["Counterfactual.steps = 200"]
QUICK_FLAGS = ["--gin_bindings", *QUICK]


def measured(corpus, policy, **options):
    """What `evaluate`, which shares no state with a run, makes of its policy."""
    (evaluation,) = evaluate(corpus, policy, **options).evaluations.values()
    return evaluation.projects


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("train") / "run"
    return out, train(corpus, out, features="extended", compiles=60, gin_bindings=QUICK)


def test_training_shrinks_the_binary_by_what_it_reports(trained, corpus):
    out, result = trained
    assert result.beats_heuristic
    assert result.evaluation.total.linked_percent > 3
    assert result.evaluation.projects == measured(corpus, out / "policy")
    assert (result.stopped, result.compiles <= 60) == ("compiles", True)
    assert load_result(out) == result


def test_the_best_checkpoint_is_delivered_and_not_the_last(corpus, tmp_path, monkeypatch):
    def inline_nothing(_, round_):
        return constant_policy(round_.policy, -5), {}

    monkeypatch.setattr(CounterfactualLearner, "improve", inline_nothing)
    result = train(corpus, tmp_path / "run", start="pretrained", compiles=40, passes=False)
    first, *later = result.curve
    assert later and all(point.linked_percent < first.linked_percent for point in later)
    assert [point.best for point in result.curve] == [True] + [False] * len(later)
    assert result.evaluation.total.linked_percent == first.linked_percent
    assert result.evaluation.projects == measured(corpus, tmp_path / "run")


def test_metrics_are_the_same_as_json_lines_and_for_tensorboard(trained):
    out, result = trained
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    curve = {point.compiles: point.linked_percent for point in result.curve}
    assert [row["saving/linked"] for row in rows] == [curve[row["compiles"]] for row in rows]
    (events,) = (out / "tensorboard").iterdir()
    scalars = {
        (event.step, value.tag): value.simple_value
        for event in tf.compat.v1.train.summary_iterator(str(events))
        for value in event.summary.value
    }
    for name in ("saving/linked", "loss", "gradient_norm", "weight_norm/score"):
        assert scalars[rows[-1]["compiles"], name] == pytest.approx(rows[-1][name])


def test_a_finished_run_is_not_redone_even_after_its_corpus_moved(trained, corpus, tmp_path):
    out, result = trained
    moved = shutil.copytree(corpus, tmp_path / "moved")
    assert train(moved, out, features="extended", compiles=60, gin_bindings=QUICK) == result


def test_what_changed_is_named(cli, trained, corpus, llvm, tmp_path):
    out, _ = trained
    flags = ["--features", "extended", "--compiles", 60, "--out", out, *QUICK_FLAGS]
    edited = {"shop": sample_sources("shop"), "calc": {"x.c": "int x(void) { return 1; }"}}
    other = make_corpus(tmp_path, llvm, edited)
    for arguments, message in (
        ([corpus, "--seed", 5], "seed was 0 and is now 5"),
        ([corpus, "--clang", "clang-19"], "clang version 19"),
        ([corpus, "--gin_bindings", "Training.patience = 2"], "Training.patience"),
        ([other], "corpus has changed, in project(s) calc"),
    ):
        outcome = cli("train", *arguments, *flags)
        assert outcome.status == 1
        assert message in outcome.err


def test_a_second_run_on_one_folder_is_refused(cli, corpus, tmp_path):
    with claimed(tmp_path / "run"):
        outcome = cli("train", corpus, "--out", tmp_path / "run")
    assert (outcome.status, "another run is using" in outcome.err) == (1, True)


def test_a_folder_of_other_files_is_left_alone(cli, corpus, tmp_path):
    (tmp_path / "result.json").write_text("mine")
    assert "already holds other files" in cli("train", corpus, "--out", tmp_path).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_when_nothing_beats_the_heuristic_the_policy_follows_it(cli, llvm, tmp_path):
    source = "static int one(int x) { return x + 1; } int f(int x) { return one(x); }"
    corpus = make_corpus(tmp_path / "corpus", llvm, {"p": {"a.c": source}})
    patience = ["--gin_bindings", "Training.patience = 2"]
    outcome = cli("train", corpus, "--out", tmp_path / "run", *QUICK_FLAGS, *patience)
    assert "Nothing beat LLVM's heuristic" in outcome.out
    assert "stopped improving" in outcome.out
    assert load_policy(tmp_path / "run").follows_heuristic


def test_a_corpus_without_decisions_says_why(cli, llvm, tmp_path):
    corpus = make_corpus(tmp_path / "corpus", llvm, {"p": {"a.c": "int f(void) { return 1; }"}})
    outcome = cli("train", corpus, "--out", tmp_path / "run")
    assert outcome.status == 1
    assert "none of the 1 module(s) has an inlining decision" in outcome.err


def test_a_missing_vocabulary_stops_training_at_once(cli, corpus, tmp_path, random_policy):
    save_vocabulary(random_policy().vocabulary, tmp_path / "vocab")
    (tmp_path / "vocab" / "callee_users.buckets").unlink()
    outcome = cli("train", corpus, "--vocab", tmp_path / "vocab", "--out", tmp_path / "run")
    assert (outcome.status, "callee_users" in outcome.err) == (1, True)
    assert not (tmp_path / "run").exists()


def test_a_loss_that_is_not_finite_keeps_the_last_good_policy(cli, trained, corpus, tmp_path):
    start, before = trained
    wild = ["Optimiser.name = 'sgd'", "Optimiser.learning_rate = 1e30"]
    flags = [part for binding in wild + QUICK for part in ("--gin_bindings", binding)]
    outcome = cli("train", corpus, "--from", start, "--out", tmp_path / "run", *flags)
    assert (outcome.status, "not finite" in outcome.err) == (1, True)
    assert measured(corpus, tmp_path / "run") == before.evaluation.projects


def test_minutes_stop_training(corpus, tmp_path):
    result = train(corpus, tmp_path / "run", minutes=1e-6, gin_bindings=QUICK)
    assert (result.stopped, result.compiles) == ("minutes", 5)


def test_object_bytes_can_be_the_objective(corpus, tmp_path):
    options = {"objective": "object", "icf": "none", "gin_bindings": QUICK}
    result = train(corpus, tmp_path / "run", compiles=40, **options)
    assert result.evaluation.total.object_percent > 3
    assert result.evaluation.projects == measured(corpus, tmp_path / "run", icf="none")


def test_validation_selects_on_other_projects_and_takes_no_census(corpus, llvm, tmp_path):
    other = make_corpus(tmp_path / "other", llvm, {"held": sample_sources("shop")})
    out = tmp_path / "run"
    result = train(
        corpus, out, features="extended", validate=other, compiles=60, gin_bindings=QUICK
    )
    assert result.compiles <= 60
    assert result.evaluation.projects == measured(other, out)
    assert all(feature.source is not Source.CENSUS for feature in load_policy(out).features)


def test_a_corpus_too_large_for_the_budget_is_sampled(cli, llvm, tmp_path):
    shared = "void sink(int); inline void twice(int x) { sink(x); sink(x + 1); }\n"
    sources = {
        f"m{n}.cpp": shared + f"inline void own{n}(int x) {{ twice(x); twice({n}); sink(x); }}"
        f"void f{n}(int x) {{ own{n}(x); }}"
        for n in range(24)
    }
    corpus = make_corpus(tmp_path / "corpus", llvm, {"big": sources})
    flags = ["--features", "extended", "--compiles", 90, *QUICK_FLAGS]
    outcome = cli("train", corpus, "--out", tmp_path / "run", *flags)
    assert "a sample, 16 of 24 modules" in outcome.out
    assert load_result(tmp_path / "run").compiles <= 90
    assert load_policy(tmp_path / "run").census.programs[0]["modules"].tolist() == [24]
    assert measured(corpus, tmp_path / "run")[0].linked_percent > 5


def test_tuning_improves_every_project_or_leaves_it(trained, corpus, tmp_path):
    start, before = trained
    result = tune(corpus, start, tmp_path / "tuned", compiles=90)
    assert result.compiles <= 90
    assert result.evaluation.total.policy_linked < before.evaluation.total.policy_linked
    for now, was in zip(result.evaluation.projects, before.evaluation.projects, strict=True):
        assert now.policy_linked <= was.policy_linked
    assert result.evaluation.projects == measured(corpus, tmp_path / "tuned")


def test_tuned_static_functions_of_one_name_stay_apart(llvm, random_policy, tmp_path):
    work = "".join(f"sink(x, {n});" for n in range(9))
    head = f"void sink(int, int); static void helper(int x) {{ {work} }}\n"
    user = "static __attribute__((used)) void user(int x) {{ {} }}"
    projects = {
        "a": {"util.c": head + user.format("helper(x); sink(0, 0);")},
        "b": {"util.c": head + user.format("helper(x); helper(2 * x); helper(3 * x);")},
    }
    corpus = make_corpus(tmp_path / "corpus", llvm, projects)
    tune(corpus, constant_policy(random_policy(), -5), tmp_path / "tuned", compiles=30)
    flag = plugin(tmp_path / "tuned", tmp_path / "policy.so").compile_flag

    def inlines(source):
        command = [llvm.clang, *FLAGS, flag, "-Rpass=inline", "-c", source, "-o", tmp_path / "x.o"]
        return "tuned by name" in subprocess.run(command, capture_output=True, text=True).stderr

    assert inlines(corpus / "src/a/util.c")
    assert not inlines(corpus / "src/b/util.c")
    (corpus / "src/a/util.c").write_text(projects["a"]["util.c"].replace("sink(x, 3);", ""))
    assert not inlines(corpus / "src/a/util.c"), "the callee changed, so the entry is stale"


def test_tuning_needs_whole_builds(cli, trained, corpus, tmp_path):
    outcome = cli("tune", corpus, "--policy", trained[0], "--compiles", 9, "--out", tmp_path / "t")
    assert (outcome.status, "--compiles 20 or more" in outcome.err) == (1, True)
