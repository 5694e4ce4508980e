import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import constant_policy, make_corpus

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.spec import NOT_INPUTS, Feature, Source, feature_set
from compiler_opt.features.trace import Episode, TraceReader, write_trace
from compiler_opt.policy.storage import save_policy
from compiler_opt.quiet_tf import tf

FIXTURE = Path(__file__).parents[1] / "fixtures" / "trace-v1.tfrecord"
FEATURES = (
    Feature("count"),
    Feature("heat", Source.PLUGIN, "float32"),
    Feature("kinds", Source.PLUGIN, shape=(3,)),
)


def episode(values):
    values = np.array(values, np.float32).reshape(-1, 5)
    return Episode("m", values, values[:, 0] > 0, values[:, 1] > 0)


def examples(path):
    records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    return [tf.train.SequenceExample.FromString(record) for record in records]


def steps(example, name):
    found = example.feature_lists.feature_list[name].feature
    return [value for f in found for value in (*f.int64_list.value, *f.float_list.value)]


def read(path):
    reader = TraceReader(path)
    return list(reader.read(reader.features))


def test_the_heuristics_trace_holds_what_clang_logged(cli, corpus, heuristic_decisions, tmp_path):
    outcome = cli("trace", corpus, "--out", tmp_path / "t", "--json")
    logs = [log for log in heuristic_decisions if len(log)]
    assert (
        outcome.json["modules"] == len(heuristic_decisions) > len(logs) == outcome.json["records"]
    )
    names = [feature.name for feature in feature_set("llvm")]
    for example, log in zip(examples(tmp_path / "t"), logs, strict=True):
        assert set(example.feature_lists.feature_list) == {*names, *NOT_INPUTS}
        np.testing.assert_array_equal(
            np.transpose([steps(example, n) for n in names]), log.select(names)
        )
        assert steps(example, "inlining_decision") == log.sites["heuristic"].tolist()
        assert steps(example, "inlining_default") == log.sites["heuristic"].tolist()
        assert steps(example, "reward") == [0] * len(log)
    assert cli("trace", corpus, "--out", tmp_path / "again", "--jobs", 1).status == 0
    assert (tmp_path / "again").read_bytes() == (tmp_path / "t").read_bytes()


def test_a_policys_trace_has_its_decisions_and_reward(cli, corpus, random_policy, tmp_path):
    save_policy(constant_policy(random_policy(), -1), tmp_path / "never")
    flags = ("--policy", tmp_path / "never", "--csv", tmp_path / "sizes.csv", "--match", "calc/")
    assert cli("trace", corpus, "--out", tmp_path / "t", *flags).status == 0
    (example,) = examples(tmp_path / "t")
    assert not any(steps(example, "inlining_decision"))
    assert any(steps(example, "inlining_default"))
    _, (name, heuristic, policy), _ = csv.reader((tmp_path / "sizes.csv").read_text().splitlines())
    assert (name, heuristic != policy) == ("calc/parse.c", True)
    assert steps(example, "reward")[0] == pytest.approx(1 - int(policy) / int(heuristic))


def test_a_corpus_without_decisions_says_why_and_keeps_the_old_trace(cli, llvm, tmp_path):
    corpus = make_corpus(tmp_path / "c", llvm, {"p": {"a.c": "int one(void) { return 1; }"}})
    (tmp_path / "t").write_text("earlier")
    outcome = cli("trace", corpus, "--out", tmp_path / "t", "--force")
    assert outcome.status == 1
    assert "none of the 1 module(s) has an inlining decision" in outcome.err
    assert "-Oz" in outcome.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "t"]
    assert (tmp_path / "t").read_text() == "earlier"


def test_a_module_that_clang_fails_on_is_set_aside(cli, corpus, tmp_path):
    shutil.copytree(corpus, tmp_path / "c")
    command = tmp_path / "c" / "shop" / "stock.cpp.cmd"
    command.write_text(command.read_text() + "\0-mllvm\0-no-such-flag")
    result = cli("trace", tmp_path / "c", "--out", tmp_path / "t", "--json").json
    (failure,) = result["set_aside"]
    assert failure["module"] == "shop/stock.cpp"
    assert "-no-such-flag" in failure["output"]
    assert len(examples(tmp_path / "t")) == result["records"] == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--match", "("), "not a regular expression"),
        (("--match", "nothing"), "the names are like shop/"),
        (("--sample", 2), "a fraction"),
    ],
)
def test_a_bad_choice_of_modules_is_named(cli, corpus, tmp_path, flags, message):
    outcome = cli("trace", corpus, "--out", tmp_path / "t", *flags)
    assert (outcome.status, message in outcome.err) == (1, True)


def test_any_values_come_back(tmp_path):
    random = np.random.default_rng(0)
    episodes = []
    for length in (3, 0, 1, 200):
        values = np.round(
            random.normal(size=(length, 5)) * 10 ** random.uniform(0, 12, (length, 5))
        )
        values[:, 1] = random.normal(size=length)
        episodes.append(episode(values))
    path = tmp_path / "a [b]* é.tfrecord"
    write_trace(path, FEATURES, episodes)
    assert TraceReader(path).features == FEATURES
    del episodes[1]
    for (values, decisions), written in zip(read(path), episodes, strict=True):
        np.testing.assert_array_equal(values, written.values)
        np.testing.assert_array_equal(decisions, written.decision)


def test_a_trace_of_format_1_still_opens():
    assert TraceReader(FIXTURE).features == FEATURES
    ((values, decisions),) = read(FIXTURE)
    assert values.tolist() == [[-3, 0.5, 0, 1, 2], [7, -1.25, 4, 0, 0]]
    assert decisions.tolist() == [True, False]


def _without_a_step(example):
    del example.feature_lists.feature_list["count"].feature[-1]


def _with_nan(example):
    example.feature_lists.feature_list["heat"].feature[0].float_list.value[0] = np.nan


def _with_a_longer_vector(example):
    example.feature_lists.feature_list["kinds"].feature[0].int64_list.value.append(1)


def _from_the_future(example):
    example.context.feature["format_version"].int64_list.value[0] = 2


def _with_a_path_for_a_name(example):
    example.context.feature["features"].bytes_list.value[0] = b'[["../x", "llvm", "int64", [1]]]'


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_without_a_step, "record 1: count lack"),
        (lambda example: example.feature_lists.feature_list.pop("heat"), "record 1: heat lack"),
        (_with_nan, "'heat' has a value that is not finite"),
        (_with_a_longer_vector, "no SequenceExample with the features"),
        (_from_the_future, "upgrade"),
        (_with_a_path_for_a_name, "list of features .* is damaged"),
        (lambda example: example.Clear(), "holds no decisions"),
    ],
)
def test_a_faulty_record_is_named(tmp_path, damage, message):
    (example,) = examples(FIXTURE)
    damage(example)
    with tf.io.TFRecordWriter(str(tmp_path / "t")) as writer:
        writer.write(example.SerializeToString())
    with pytest.raises(CompilerOptError, match=message):
        read(tmp_path / "t")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot read"),
        (lambda good: b"", "holds no decisions"),
        (lambda good: b"some text that is no trace\n", "not an uncompressed TFRecord"),
        (lambda good: good + good[:-9], "cut short"),
        (lambda good: good[:50] + b"?" + good[51:], "damaged"),
    ],
)
def test_a_faulty_file_is_named_and_nothing_is_written(cli, tmp_path, data, message):
    if data:
        (tmp_path / "t").write_bytes(data(FIXTURE.read_bytes()))
    outcome = cli("vocab", tmp_path / "t", "--out", tmp_path / "v")
    assert (outcome.status, (tmp_path / "v").exists()) == (1, False)
    assert message in outcome.err
    assert str(tmp_path / "t") in outcome.err


def test_traces_with_different_features_are_refused(tmp_path):
    write_trace(tmp_path / "t", (Feature("other"), *FEATURES[1:]), [episode(range(5))])
    with pytest.raises(CompilerOptError, match=r"differ in the feature\(s\) count, other"):
        TraceReader([FIXTURE, tmp_path / "t"])
