import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from compiler_opt.errors import CompilerOptError
from compiler_opt.features.histogram import Histogram
from compiler_opt.features.quantiles import vocabulary_of
from compiler_opt.features.spec import OPTIONAL_FEATURES, SUPERSEDED, Feature, feature_set
from compiler_opt.features.trace import Episode, write_trace
from compiler_opt.features.vocab import vocab
from compiler_opt.features.vocabulary import DEFAULT_FOLDER, load_vocabulary, save_vocabulary

FIXTURES = Path(__file__).parents[1] / "fixtures"
HEAT = [Feature("heat", dtype="float32")]
CLEAN = "-2\n0.5\n0.5\n1e3\n"


def test_vocab_gives_the_exact_quantiles_of_inputs_only(cli, corpus, heuristic_decisions, tmp_path):
    assert cli("trace", corpus, "--features", "extended", "--out", tmp_path / "t").status == 0
    result = cli("vocab", tmp_path / "t", "--out", tmp_path / "v", "--json").json
    features = feature_set("extended")
    names = [feature.name for feature in features]
    assert sorted(path.stem for path in (tmp_path / "v").glob("*.buckets")) == sorted(names)
    expected = vocabulary_of(
        features, np.concatenate([d.select(names) for d in heuristic_decisions])
    )
    for name, quantiles in load_vocabulary(tmp_path / "v", features).items():
        assert len(quantiles) == 1000
        np.testing.assert_array_equal(quantiles, expected[name])
    assert "cold_cc_penalty" in result["constant"]
    assert "callee_users" not in result["constant"]


@pytest.mark.parametrize("seed", range(4))
def test_a_full_histogram_stays_small_close_and_indifferent_to_order(seed):
    random = np.random.default_rng(seed)
    values = (random.standard_cauchy(100_000) * 10.0**seed).astype(np.float32)
    whole, pieces = Histogram(), Histogram()
    whole.add(values)
    for piece in np.array_split(random.permutation(values), 17):
        pieces.add(piece)
        assert len(pieces) <= 1 << 14
    found = whole.quantiles(1000)
    np.testing.assert_array_equal(found, pieces.quantiles(1000))
    assert (found[0], found[-1]) == (values.min(), values.max())
    ranks = np.searchsorted(np.sort(values), found) / len(values)
    assert np.abs(ranks - np.linspace(0, 1, 1000)).max() < 0.001


def test_memory_does_not_grow_with_the_trace(tmp_path):
    random = np.random.default_rng(0)
    no = np.zeros(1000, bool)
    peaks = []
    for modules in (30, 30, 300):  # the first warms caches
        episodes = (
            Episode("m", random.random((1000, 1), np.float32), no, no) for _ in range(modules)
        )
        write_trace(tmp_path / "t", HEAT, episodes)
        tracemalloc.start()
        assert vocab(tmp_path / "t", tmp_path / "v").decisions == 1000 * modules
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \n\n\t"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "1000.000000\n0.5\n-2\n+.5\n",
        '# by hand\n"\N{MINUS SIGN}2",\n0.5;\n0.5  # twice\n,\n1000\n',
    ],
)
def test_a_hand_edited_file_gives_the_clean_result(tmp_path, data):
    (tmp_path / "heat.buckets").write_bytes(data if isinstance(data, bytes) else data.encode())
    assert load_vocabulary(tmp_path, HEAT)["heat"].tolist() == [-2, 0.5, 0.5, 1000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "heat.buckets is empty"),
        ("\n \n", "heat.buckets is empty"),
        ("1\nNaN\n", "heat.buckets, line 2: 'NaN'"),
        ("1\n\n-inf\n", "line 3: '-inf'"),
        ("1e39\n", "line 1: '1e39'"),
        ("1,5\n", "line 1: '1,5'"),
        (",5\n", "line 1: ',5'"),
        ("heat\n1\n", "line 1: 'heat'"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, text, message):
    (tmp_path / "heat.buckets").write_text(text)
    with pytest.raises(CompilerOptError, match=message):
        load_vocabulary(tmp_path, HEAT)


def test_any_float_comes_back_and_labels_are_never_written(tmp_path):
    values = np.random.default_rng(0).integers(1 << 32, size=2000, dtype=np.uint32).view(np.float32)
    values = np.sort(values[np.isfinite(values)])
    save_vocabulary({"stale": values}, tmp_path)
    save_vocabulary({"heat": values, "reward": values, "inlining_decision": values}, tmp_path)
    assert [path.name for path in tmp_path.glob("*.buckets")] == ["heat.buckets"]
    np.testing.assert_array_equal(load_vocabulary(tmp_path, HEAT)["heat"], values)


def test_a_folder_with_other_files_is_not_replaced(cli, tmp_path):
    (tmp_path / "heat.buckets").write_text(CLEAN)
    (tmp_path / "notes.txt").write_text("mine")
    outcome = cli("vocab", FIXTURES / "trace-v1.tfrecord", "--out", tmp_path)
    assert (outcome.status, "heat.buckets" in outcome.err) == (1, True)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_format_1_still_opens_and_a_later_one_is_refused(tmp_path):
    assert load_vocabulary(FIXTURES / "vocab-v1", HEAT)["heat"].tolist() == [-1.25, -1.25, 0.5, 0.5]
    (tmp_path / "vocabulary.json").write_text('{"format_version": 2}')
    with pytest.raises(CompilerOptError, match="upgrade"):
        load_vocabulary(tmp_path, HEAT)


def test_a_vocabulary_has_one_zero():
    values = np.array([[-0.0], [0.0], [-0.0], [1.0]], np.float32)
    (quantiles,) = vocabulary_of([Feature("x")], values).values()
    assert not np.signbit(quantiles).any()


def test_the_default_vocabulary_has_every_feature_and_no_label():
    features = (*feature_set("extended"), *OPTIONAL_FEATURES, *SUPERSEDED.values())
    assert {path.stem for path in DEFAULT_FOLDER.glob("*.buckets")} == {f.name for f in features}
    assert {len(q) for q in load_vocabulary(DEFAULT_FOLDER, features).values()} == {1000}
