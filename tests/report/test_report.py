import dataclasses
import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from browser import Browser
from builds import build, c_source, database, write
from evaluations import firmware
from support import constant_policy, make_corpus

from compiler_opt.corpus.extract import extract
from compiler_opt.corpus.format import load_projects
from compiler_opt.errors import CompilerOptError
from compiler_opt.policy.storage import save_policy
from compiler_opt.report.chart import ticks
from compiler_opt.report.html import report
from compiler_opt.report.result import Point, TrainResult, load_result, save_result
from compiler_opt.rollout import snapshot
from compiler_opt.rollout.advisors import advisor_for, channel_advisor
from compiler_opt.rollout.changes import Tally, function_changes
from compiler_opt.rollout.savings import Evaluation, Saving, SetAside
from compiler_opt.rollout.snapshot import load_snapshot, save_snapshot

STORED = Path(__file__).parents[1] / "fixtures" / "snapshot-v1.npz"
MARKUP = '<img src="pixel.png" onerror="document.title=1"></pre>&amp;'
HEADER = """
void sink(int);
struct Log { int lines; Log(int); };
template <class T> Log &operator<<(Log &log, T n) {
  sink(n); sink(log.lines); sink(n + 2); sink(n * 7); sink(++log.lines); return log;
}
// LLVM stops inlining once a module has doubled.
#define TEN(x) x x x x x x x x x x
[[gnu::used]] static void ballast() { TEN(TEN(sink(1);)) }
"""
SOURCES = {
    "log.h": HEADER,
    "a.cpp": '#include "log.h"\nvoid thrice(Log &log, int n) { log << n << 2 << 3; }',
    "b.cpp": '#include "log.h"\nLog::Log(int n) : lines(n) { *this << n << 1; }',
}
SHIFT = "Log& operator<<<int>(Log&, int)"
SHORT_SHIFT = "Log& operator<<<...>(Log&, int)"

# The least contrast (as WCAG defines it) between any text and what lies behind it.
CONTRAST = """
const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
  .map(v => v <= .04045 ? v / 12.92 : ((v + .055) / 1.055) ** 2.4)
  .reduce((sum, v, i) => sum + v * [.2126, .7152, .0722][i], .05);
const behind = e => {
  const colour = getComputedStyle(e).backgroundColor;
  return colour == 'rgba(0, 0, 0, 0)' ? behind(e.parentElement) : colour;
};
const ratios = [...document.body.querySelectorAll('*')].filter(e => e.textContent.trim()).map(e => {
  const style = getComputedStyle(e);
  const ratio = luminance(e.tagName == 'text' ? style.fill : style.color) / luminance(behind(e));
  return Math.max(ratio, 1 / ratio);
});
[Math.min(...ratios), luminance(behind(document.body))]
"""


@pytest.fixture(scope="module")
def policy(random_policy):
    """Inlines every call."""
    return constant_policy(random_policy(), 1)


@pytest.fixture(scope="module")
def builds(llvm, policy, tmp_path_factory):
    corpus = make_corpus(tmp_path_factory.mktemp("log"), llvm, {"log": SOURCES})
    project = dataclasses.replace(load_projects([corpus], llvm)[0], name=MARKUP)
    return [build(llvm, project, advisor_for(llvm, side)) for side in (None, policy)]


@pytest.fixture(scope="module")
def original(builds, policy, tmp_path_factory):
    """The folder of a run, around two real builds."""
    run = tmp_path_factory.mktemp("run")
    before, after = builds
    sizes = (before.object_bytes, after.object_bytes, before.linked_bytes, after.linked_bytes)
    saving = Saving(MARKUP, 2, *sizes)
    failure = SetAside("bad\udcff.c", "clang crashed", MARKUP, "clang -cc1 <in >out")
    curve = (Point(2, 0, 0, False), Point(40, 3, -1, True), Point(90, 2, 5, False))
    result = TrainResult(
        *("counterfactual", "llvm", "linked", "compiles", 90, 12.0, True),
        evaluation=Evaluation((saving,), (failure,)),
        corpus_modules=3,
        curve=curve,
        settings={"seed": 0, "gin": MARKUP},
        versions={"clang": "clang version 22"},
    )
    save_result(result, run)
    save_policy(policy, run / "policy")
    save_snapshot(run / "baseline.npz", [before], None)
    save_snapshot(run / "best.npz", [after], policy)
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my run")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


def test_the_page_tells_the_whole_run(cli, browser, run, builds):
    path = Path(cli("report", run, "--json").json["report"])
    assert path == run / "report.html"
    browser.open(path)
    before, after = builds
    assert browser.texts(".figure strong")[:2] == [
        f"{100 - 100 * getattr(after, size) / getattr(before, size):.2f}%"
        for size in ("linked_bytes", "object_bytes")
    ]
    heights = browser.evaluate(
        "[...document.querySelectorAll('circle.linked, .ring')].map(e => e.cy.baseVal.value)"
    )
    assert heights[0] > heights[2] > heights[1] == heights[3]
    assert sorted(browser.texts(".modules td:nth-child(5)")) == sorted(
        str(module.size) for module in after.compiled
    )
    assert browser.texts("#shrank summary code") == [SHORT_SHIFT]
    assert SHIFT not in browser.evaluate("document.body.innerText")
    browser.evaluate("document.querySelector('#shrank .name summary').click()")
    assert SHIFT in browser.evaluate("document.body.innerText")
    assert "an estimate" in browser.texts("#estimate")[0]
    grew = browser.texts("#grew .function > summary code")
    assert sorted(grew) == ["Log::Log(int)", "thrice(Log&, int)"]
    assert browser.texts("#shrank td") == [
        *("thrice(Log&, int)", "3 kept", "3 inlined"),
        *("Log::Log(int)", "2 kept", "2 inlined"),
    ]
    assert "callee_users" in browser.texts("#features code")
    assert browser.texts("#set-aside pre") == [MARKUP, "clang -cc1 <in >out"]
    assert browser.texts("#set-aside b") == ["bad\\udcff.c"]
    assert {"0", "counterfactual", "clang version 22"} <= set(browser.texts("#settings dd"))


def test_it_loads_nothing_and_names_stay_text(browser, run):
    path = report(run)
    assert browser.open(path) == [path.as_uri()]
    assert browser.texts("h1") == [MARKUP]
    assert browser.texts("img, script, link, iframe, int") == []
    assert all(link.startswith("#") for link in re.findall(r'href="([^"]*)', path.read_text()))
    assert browser.evaluate("[...document.links].every(a => document.querySelector(a.hash))")


def with_real_links(run):
    save_result(dataclasses.replace(load_result(run), evaluation=firmware(MARKUP)), run)
    return run


def test_real_links_are_told_by_artefact_stage_and_frame(browser, run):
    browser.open(report(with_real_links(run)))
    assert browser.texts(".figure .eyebrow") == ["shipped bytes saved", "compiles"]
    assert browser.texts("#artefacts tr")[1:] == [
        "boot.elf now fits (was 40 bytes over)1,00090010.00%",
        f"{' '.join(MARKUP.split())}3,0002,9003.33%",
        "total4,0003,8005.00%",
    ]
    assert browser.texts("#stages td:nth-child(2)") == ["20", "100", "50", "30"]
    assert browser.texts("#frames summary, #frames td:last-child") == ["void f<...>()", "+200"]
    assert browser.texts("#estimate, #link-errors, polyline.object, img") == []
    assert "object" not in browser.texts("#projects table")[0]
    assert browser.evaluate("[...document.links].every(a => document.querySelector(a.hash))")


@pytest.mark.parametrize("lto", [None, "thin", "full"])
def test_deployment_follows_the_builds_lto(browser, run, lto):
    result = load_result(with_real_links(run))
    save_result(dataclasses.replace(result, settings={"lto": lto} if lto else {}), run)
    (run / "export").mkdir()
    browser.open(report(run))
    (text,) = browser.texts("#deploy")
    assert f"-fpass-plugin={run}/policy.so" in text
    assert (f"--load-pass-plugin={run}/policy.so" in text) == bool(lto)
    assert (f"{run}/export" in text) == (lto != "full")


def test_decisions_before_an_lto_link_explain_the_functions_that_it_made(original):
    def through_lto(name, logs=True):
        """The snapshot, with its functions moved from the modules to a link."""
        stored = load_snapshot(original / name)
        bitcode = [
            dataclasses.replace(m, bytes=0, decisions=m.decisions * logs) for m in stored.modules
        ]
        link = snapshot.ModuleSize(MARKUP, "app (LTO)", 900, 0, 0)
        functions = stored.functions.copy()
        functions["body"] += 100 * functions["module"]
        functions["module"] = len(bitcode)
        calls = stored.calls if logs else stored.calls[:0]
        return dataclasses.replace(
            stored, modules=(*bitcode, link), functions=functions, calls=calls
        )

    _, grew = function_changes(through_lto("baseline.npz"), through_lto("best.npz"), "linked", 1)
    assert (grew[0].module, grew[0].callees[0].after) == ("app (LTO)", Tally(3, 3))
    unlogged = through_lto("baseline.npz", logs=False)
    shrank, _ = function_changes(through_lto("best.npz"), unlogged, "linked", 1)
    assert shrank[0].callees == ()


def test_the_functions_of_a_thinlto_link_are_not_taken_for_aliases(llvm, tmp_path):
    tree = write(tmp_path / "tree", {"a.c": c_source("a", 2), "b.c": c_source("b", 5)})
    clang = f"{llvm.clang} -Oz -flto=thin -fPIC"
    database(tree, [(name, f"{clang} -c {name}") for name in ("a.c", "b.c")])
    link = f"{clang} -fuse-ld=lld -shared a.o b.o -o both.so"
    for command in (f"{clang} -c a.c b.c", link):
        subprocess.run(command.split(), cwd=tree, check=True)
    extract(tree, tmp_path / "corpus", links=[link])
    (project,) = load_projects([tmp_path / "corpus"], llvm)
    save_snapshot(tmp_path / "s.npz", [build(llvm, project)], None)
    places = load_snapshot(tmp_path / "s.npz").functions[["module", "body"]].tolist()
    assert len(set(places)) == len(places) >= 2


def test_the_deepest_chains_are_shown_with_their_calls(browser, run):
    save_result(dataclasses.replace(load_result(run), evaluation=firmware(MARKUP)), run)
    browser.open(report(run))
    (row,) = (" ".join(text.split()) for text in browser.texts("#chains summary"))
    assert row == f"{MARKUP}: reset may go deeper by pointer in g() 1,200 1,208 +8"
    assert browser.texts("#chains td code") == ["void f<...>()", "reset", "void f<...>()"]


def test_a_broken_link_is_announced(browser, run):
    evaluation = dataclasses.replace(firmware("app"), link_errors=(MARKUP,))
    save_result(dataclasses.replace(load_result(run), evaluation=evaluation), run)
    browser.open(report(run))
    assert browser.texts("#link-errors pre") == [MARKUP]


@pytest.mark.parametrize("name", ["trained", "tuned"])
def test_a_run_of_format_1_still_has_its_report(browser, tmp_path, name):
    stored = STORED.with_name("run-v1") / name
    browser.open(report(stored, out=tmp_path / "report.html"))
    (project,) = json.loads((stored / "result.json").read_text())["evaluation"]["projects"]
    assert f"{project['policy_linked']:,} bytes" in browser.texts("#linked")[0]
    assert "an estimate" in browser.texts("#estimate")[0]


@pytest.mark.parametrize(("scheme", "width"), [("light", 1060), ("dark", 1060), ("dark", 360)])
def test_it_reads_well(browser, run, scheme, width):
    browser.open(report(with_real_links(run) if scheme == "dark" else run), scheme, width)
    browser.evaluate("document.querySelectorAll('details').forEach(e => e.open = true)")
    contrast, page = browser.evaluate(CONTRAST)
    assert contrast >= 4.5
    assert page > 0.8 if scheme == "light" else page < 0.1
    assert browser.evaluate("document.documentElement.scrollWidth") <= width
    tables = "[...document.querySelectorAll('.wide:has(table)')]"
    assert browser.evaluate(f"Math.max(...{tables}.map(e => e.scrollWidth - e.clientWidth))") == 0


def test_deployment_follows_what_the_folder_holds(browser, run):
    browser.open(report(run))
    trained = browser.texts("#deploy pre")
    assert trained[0] == f"compiler-opt plugin '{run}/policy' --out '{run}/policy.so'"
    assert trained[-1].startswith("compiler-opt export")
    for name in ("policy.so", "policy.cmake", "export", "policy-llvm"):
        (run / name).touch()
    browser.open(report(run))
    (text,) = browser.texts("#deploy")
    assert browser.texts("#deploy pre")[0] == f"'-fpass-plugin={run}/policy.so'"
    assert f"include([=[{run}/policy.cmake]=])" in text and f"{run}/policy-llvm" in text
    assert "compiler-opt plugin" not in text and "compiler-opt export" not in text


def test_a_run_that_beat_nothing_or_has_barely_begun(browser, run):
    result = dataclasses.replace(
        load_result(run), beats_heuristic=False, stopped="running", curve=()
    )
    save_result(result, run)
    (run / "best.npz").unlink()
    browser.open(report(run))
    assert len(browser.texts(".notice")) == 2
    assert browser.texts(".modules td:last-child") == ["0", "0"]
    assert browser.texts("#functions, #features, #curve") == []
    (run / "baseline.npz").unlink()
    assert "are missing" in report(run).read_text()


def test_decisions_without_names(llvm, builds, policy, run):
    nameless = build(llvm, builds[1].project, channel_advisor(policy))
    save_snapshot(run / "best.npz", [nameless], policy)
    best = load_snapshot(run / "best.npz")
    assert len(best.calls) == 0 and len(best.sample) == sum(m.inlined for m in best.modules) == 5
    page = report(run).read_text()
    assert "thrice(Log&amp;, int)" in page and "recorded with no names" in page


def test_a_shared_function_counts_once_when_linked_and_per_copy_in_objects(original, builds):
    snapshots = [load_snapshot(original / name) for name in ("baseline.npz", "best.npz")]
    (linked,), grew = function_changes(*snapshots, "linked", 10)
    (objects,), _ = function_changes(*snapshots, "object", 10)
    assert linked.after is None and objects.before == pytest.approx(2 * linked.before, abs=8)
    assert len(grew) == 2  # the constructor's two symbols are one function
    assert (grew[0].callees[0].before, grew[0].callees[0].after) == (Tally(3, 0), Tally(3, 3))
    saved = builds[0].linked_bytes - builds[1].linked_bytes
    assert linked.saved + sum(change.saved for change in grew) == pytest.approx(saved, abs=16)


def test_the_sample_is_bounded(builds, policy, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "SAMPLE_ROWS", 2)
    save_snapshot(tmp_path / "s.npz", builds[1:], policy)
    rows = np.concatenate([m.decisions.select(policy.used_names) for m in builds[1].compiled])
    np.testing.assert_array_equal(load_snapshot(tmp_path / "s.npz").sample, rows[[0, -1]])


def test_the_stored_snapshot_still_opens():
    stored = load_snapshot(STORED)
    assert [(m.name, m.decisions, m.inlined) for m in stored.modules] == [
        ("log/a.cpp", 3, 3),
        ("log/b.cpp", 2, 2),
    ]
    assert stored.names[stored.calls["caller"][0]] == "_Z6thriceR3Logi"
    assert stored.sample.shape == (5, len(stored.features))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("header", lambda _: np.frombuffer(b'{"format_version": 2}', np.uint8), "has version 2"),
        ("header", lambda header: header[:20], "damaged"),
        ("calls", lambda calls: np.array([(0, 999, 0, 0, 0)], calls.dtype), "out of range"),
        ("functions", lambda _: np.zeros(3), "wrong type"),
        ("sample", lambda _: np.array([{}], object), "cannot read"),
    ],
)
def test_a_bad_snapshot_is_named(tmp_path, name, change, message):
    arrays = dict(np.load(STORED))
    np.savez(tmp_path / "bad.npz", **{**arrays, name: change(arrays[name])})
    with pytest.raises(CompilerOptError, match=rf"(?=.*bad\.npz).*{message}"):
        load_snapshot(tmp_path / "bad.npz")


def test_bad_input_loses_nothing(cli, run, tmp_path):
    assert "result.json" in cli("report", tmp_path / "nowhere").err
    assert "end --out with .html" in cli("report", run, "--out", run / "result.json").err
    page = report(run).read_text()
    good = json.loads((run / "result.json").read_text())
    for key, value in (("seconds", "long"), ("versions", []), ("settings", 3), ("compiles", None)):
        (run / "result.json").write_text(json.dumps({**good, key: value}))
        outcome = cli("report", run)
        assert outcome.status == 1 and "result.json is damaged" in outcome.err
    assert (run / "report.html").read_text() == page


def test_ticks_cover_any_range():
    draw = random.Random(0)
    for _ in range(500):
        low, high = (sign * draw.choice([0, 10 ** draw.uniform(-4, 6)]) for sign in (-1, 1))
        marks = ticks(low, high)
        assert marks[0] <= low and high <= marks[-1] and 0 in marks and 3 <= len(marks) <= 9
