"""What a run saves by its choice of passes is real, and is shown."""

import collections
import dataclasses
from unittest import mock

import pytest
from builds import database, run, write
from support import choosing

from compiler_opt import api
from compiler_opt.corpus.format import load_projects
from compiler_opt.learn.passes import search
from compiler_opt.learn.passes.sampling import sweep
from compiler_opt.learn.passes.trials import surveyor
from compiler_opt.policy.passes import Passes, may_be_chosen_unseen
from compiler_opt.policy.storage import load_policy
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.builder import Builder
from compiler_opt.rollout.pool import open_pool
from compiler_opt.toolchain.image.objections import Objection
from compiler_opt.toolchain.workers import Workers

COUNT = 8
LOOP = """
__attribute__((noinline)) int loop{n}(int *p, int n, int k) {{
  int sum = {n};
  for (int i = 0; i < n; i++)
    for (int j = {n} % 3; j < k; j++) {{
      if (p[j] > {n}) sum += p[i * k + j] * 12345; else p[j + k * {n}] = n / (k + 7) + 54321;
      if (sum > 99999) return work(p[k * 3], 12345) + {n};
    }}
  return sum + 1;
}}
"""
SOURCES = {
    "loops.c": "int work(int, int);" + "".join(LOOP.format(n=n) for n in range(COUNT)),
    "main.c": f"""
        int {", ".join(f"loop{n}(int *, int, int)" for n in range(COUNT))}, p[200] = {{1, 50, 3}};
        static int twice(int a) {{ return 2 * a; }}
        int work(int a, int b) {{ return twice(a) - twice(b); }}
        int main(int n, char **v) {{
          {"".join(f'__builtin_printf("%d ", loop{n}(p, n + 4, n + 3));' for n in range(COUNT))}
        }}""",
}


class Program:
    def __init__(self, folder, llvm, *flags):
        self.folder, self.llvm = write(folder, SOURCES), llvm
        clang = [str(llvm.clang), "-Oz", "-ffunction-sections", *flags]
        self.link = [*clang, "-fuse-ld=lld", "-Wl,--gc-sections", "-o", "program"]
        listed = database(folder, [(name, [*clang, "-c", name]) for name in SOURCES])
        self.corpus = folder / "corpus"
        api.extract(listed, self.corpus, links=[" ".join([*self.link, "loops.o", "main.o"])])

    def built(self, plugin=None):
        """Its bytes by llvm-size, and what it prints."""
        flags = [f"-fpass-plugin={plugin}", f"-Wl,--load-pass-plugin={plugin}"] if plugin else []
        run(*self.link, *flags, *SOURCES, cwd=self.folder)
        program = self.folder / "program"
        text, data, *_ = run(self.llvm.tool("llvm-size"), program).splitlines()[1].split()
        return int(text) + int(data), run(program)


@pytest.mark.parametrize("flags", [(), ("-flto=thin",), ("-flto",)], ids=["none", "thin", "full"])
def test_adapt_saves_by_passes_and_shows_where(llvm, cli, tmp_path, flags):
    program, out = Program(tmp_path, llvm, *flags), tmp_path / "out"
    result = cli("adapt", program.corpus, "--out", out, "--no-free-bytes", "--json").json
    evaluation = result["training"]["evaluation"]
    (plain, printed), (size, now_printed) = program.built(), program.built(out / "policy.so")
    assert printed == now_printed
    assert [(a["heuristic"], a["policy"]) for a in evaluation["artefacts"]] == [(plain, size)]
    page = (out / "report.html").read_text()
    assert evaluation["gains"]["passes"] > 0 and 'id="passes"' in page and "Its passes: " in page

    api.plugin(out / "policy", tmp_path / "calls.so", passes=False)
    explained = cli("explain", program.corpus, "--policy", out, "--json").json["passes"]
    assert explained["saved"] == program.built(tmp_path / "calls.so")[0] - size > 0
    best = explained["functions"][0]
    assert best["symbol"].startswith("loop") and best["knobs"] and best["saved"] > 0


def test_no_passes_leaves_them_alone(llvm, cli, tmp_path):
    program, out = Program(tmp_path, llvm), tmp_path / "out"
    result = cli("adapt", program.corpus, "--out", out, "--no-passes", "--json").json
    assert not result["training"]["evaluation"]["gains"]["passes"]
    assert load_policy(out).passes is None


def test_a_sweep_measures_what_each_knob_does_to_the_program(llvm, tmp_path):
    program = Program(tmp_path, llvm)
    (project,), policy = load_projects([program.corpus], llvm), load_policy("pretrained-2")
    with open_pool(Workers(clang=llvm.clang)) as pool:
        builder = Builder(pool, len(project.modules))
        survey = builder.build([project], surveyor(builder, policy))
        gains = collections.Counter()
        ranked = dataclasses.replace(policy, passes=load_policy("pretrained").passes.only_ranking())
        for (prospect,), _, gain in sweep(builder, ranked, survey, 6, 0, greed=4):
            gains[prospect.knob] += gain
        knob = max(gains, key=lambda knob: abs(gains[knob]))
        chosen = dataclasses.replace(policy, passes=Passes(choosing(knob)))
        (build,) = builder.build([project], advisor_for(llvm, chosen))
    assert len(gains) == 6 and all(map(may_be_chosen_unseen, gains))
    assert gains[knob] == sum(survey[0].costs.values()) - sum(build.costs.values()) != 0


@pytest.mark.parametrize("flags", [(), ("-flto",)], ids=["none", "full"])
def test_adapt_can_afford_to_take_back_a_knob_that_a_rule_refuses(llvm, tmp_path, flags):
    program, out, refused = Program(tmp_path, llvm, *flags), tmp_path / "out", []

    def refuse_the_first(_, taken):
        refused.append(taken[0].offer.subject.function)
        return taken[:1]

    objections = iter([[Objection("a jump is lost")]])
    with (
        mock.patch.object(search, "lost_jumps", lambda *_: next(objections, [])),
        mock.patch.object(search, "_causes", refuse_the_first),
    ):
        result = api.adapt(program.corpus, out)
    saved = load_policy(out).passes.saved
    assert len(refused) == 1 and any(saved[f] > 0 for f in saved.keys() - refused)
    assert result.training.curve[-1].linked_percent == result.artefacts[0].percent
