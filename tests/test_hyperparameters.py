import contextlib
import random
import subprocess
import sys

import pytest

from compiler_opt.errors import CompilerOptError
from compiler_opt.hyperparameters import configured, current
from compiler_opt.learn.settings import NetworkSettings, OptimiserSettings

TEXT = "# a comment\nRATE = 1\nOptimiser.learning_rate = %RATE\nNetwork:\n  hidden = [8, 4]\n"
CANONICAL = "Network.hidden = (8, 4)\nOptimiser.learning_rate = 1.0\n"


def read(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    with configured([path]):
        return current()


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "  \n\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        CANONICAL,
    ],
)
def test_however_an_editor_saved_it(tmp_path, data):
    assert read(tmp_path / "a.gin", data) == CANONICAL


def test_an_empty_file_changes_nothing(tmp_path):
    assert read(tmp_path / "a.gin", "") == ""


def test_later_bindings_win_and_a_block_puts_back_what_it_found(tmp_path):
    (tmp_path / "base.gin").write_text(TEXT)
    (tmp_path / "a.gin").write_text("include 'base.gin'\nNetwork.hidden = [2]")
    with configured([tmp_path / "a.gin"], ["Optimiser.learning_rate=0.5"]):
        with configured(gin_bindings=["Network.hidden = []"]):
            assert (NetworkSettings().hidden, OptimiserSettings().learning_rate) == ((), 0.5)
        with pytest.raises(CompilerOptError), configured(gin_bindings=["Network.hidden = [0]"]):
            pass
        assert NetworkSettings().hidden == (2,)
    assert (current(), OptimiserSettings().learning_rate) == ("", None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Optimiser.learning_rat = 1", "line 2.*\n.*did you mean Optimiser.learning_rate"),
        ("Optimiser.learning_rate = nan", "line 2: this is not valid gin"),
        ("Optimiser.learning_rate = 1e999", "a.gin, line 2: Optimiser.learning_rate cannot be inf"),
        ("Optimiser.learning_rate = '1'", "line 2.*Expected `float.*got `str`"),
        ("Optimiser.learning_rate = -1", "line 2.*>= 0.0\n.*docs/reference.md"),
        ("Optimiser.options = {'momentum': -1e999}", "line 2: Optimiser.options cannot be"),
        ("Optimiser.learning_rate = 1" + "0" * 400, "line 2.*cannot be"),
        ("Network.hidden = [8, 0]", "line 2.*>= 1"),
        ("Features.plugin = 'two words'", "Features.plugin cannot hold 'two words'"),
        ("Optimiser.name = adam", "line 2.*\n.*text in quotes"),
        ("Optimiser.name = 'adan'", "one of 'adam'"),
        ("Optimiser.decay_steps = True", "Expected `int`, got `bool`"),
        ("Network.hidden = [8,", "line 2: this is not valid gin"),
        ("Network.hidden = " + "[" * 5000, "nested too deeply"),
        ("Network.hidden = %SIZE", "line 2: the macro %SIZE"),
        ("score/Clipping.value = 1", "takes no scope"),
        ("include 'a.gin'", "includes itself"),
        ("include 'gone.gin'", "cannot read .*gone.gin"),
        ("import os", "imports nothing"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named(tmp_path, line, message):
    with pytest.raises(CompilerOptError, match=message):
        read(tmp_path / "a.gin", f"Clipping.value = 1\n{line}\n")


@pytest.mark.parametrize(
    "binding",
    [
        "PPOAgent.importance_ratio_clipping = 0.2",
        "train_eval.num_policy_iterations = 3",
        "clang_path = '/usr/bin/clang'",
        "inlining.config.get_observation_processing_layer_creator.quantile_file_dir = 'v'",
        "config_registry.get_configuration.implementation = @configs.InliningConfig",
        "import compiler_opt.rl.gin_external_configurables",
    ],
)
def test_a_binding_of_ml_compiler_opt_points_to_its_page(binding):
    with pytest.raises(CompilerOptError) as caught, configured(gin_bindings=[binding]):
        pass
    assert "ml-compiler-opt" in caught.value.message
    assert "docs/training.md" in caught.value.fix


def test_damaged_text_never_gives_a_traceback(tmp_path):
    draw = random.Random(0)
    accepted = 0
    for _ in range(400):
        text = list(TEXT + "Optimiser.options = {'a': True}\n")
        for _ in range(draw.randint(1, 3)):
            text[draw.randrange(len(text))] = draw.choice("\0\t\n \"'#%(,-./:=@[\\]{}é1x")
        with contextlib.suppress(CompilerOptError):
            read(tmp_path / "a.gin", "".join(text))
            accepted += 1
    assert 0 < accepted < 200
    assert current() == ""


def test_checking_bindings_does_not_import_tensorflow():
    script = (
        "import sys; from compiler_opt.hyperparameters import configured\n"
        "with configured(): assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
