"""A vocabulary on disk: a folder with a `<feature>.buckets` file of quantiles for each feature.

A file has one quantile on each line, from the least value to the greatest, and at most 100,000. One
that was edited by hand may be unsorted, be UTF-8 or UTF-16, and have any line ending, blank lines
and `#` comments. Files of labels, of the reward and of unwanted features are never opened.

`vocabulary.json` holds `format_version` (1). A folder without it that lacks just the three features
which ml-compiler-opt's spec lacks is taken as that project's, and gives a policy without them.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from compiler_opt import files, progress
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.features.spec import NEWER_THAN_ML_COMPILER_OPT, NOT_INPUTS, SUPERSEDED, Feature
from compiler_opt.outputs import kinds, rule

FORMAT_VERSION = 1
DEFAULT_FOLDER = Path(__file__).with_name("default_vocab")
MAX_BUCKETS = 100_000
_SUFFIX = ".buckets"
_DESCRIPTION = "vocabulary.json"
_GREATEST = float(np.finfo(np.float32).max)


def save_vocabulary(vocabulary: Vocabulary, folder: files.StrPath, *, force: bool = False) -> None:
    """Replaces the vocabulary in the folder. Labels and the reward are never written."""
    with rule.new_folder(folder, kinds.VOCABULARY, force) as partial:
        files.write_json(
            partial / _DESCRIPTION, {"format_version": FORMAT_VERSION, **kinds.VOCABULARY.as_json}
        )
        for name in vocabulary.keys() - NOT_INPUTS.keys():
            lines = (np.format_float_positional(x, trim="-") + "\n" for x in vocabulary[name])
            (partial / f"{name}{_SUFFIX}").write_text("".join(lines))


def load_vocabulary(folder: files.StrPath, features: Sequence[Feature]) -> Vocabulary:
    """The quantiles of these features. Other files, such as a label's, are never opened."""
    folder = Path(folder)
    target = "DIR, and give --vocab DIR" if folder == DEFAULT_FOLDER else shlex.quote(str(folder))
    fix = f"compiler-opt vocab TRACE --out {target}"
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise CompilerOptError(f"the vocabulary {folder} {cause}", fix)
    if (description := folder / _DESCRIPTION).exists():
        files.load(description, dict, fix, FORMAT_VERSION)
    paths = {f.name: folder / f"{f.name}{_SUFFIX}" for f in features if f.name not in NOT_INPUTS}
    for name, old in SUPERSEDED.items():  # whose values are nearly all the same
        older = folder / f"{old.name}{_SUFFIX}"
        if name in paths and not paths[name].exists() and older.exists():
            paths[name] = older
    if missing := [name for name, path in paths.items() if not path.exists()]:
        more = f"\nNor have {', '.join(missing[1:])}." if missing[1:] else ""
        raise CompilerOptError(
            f"feature '{missing[0]}' has no vocabulary (looked for {paths[missing[0]]}){more}\n"
            "Without one, AOT compilation drops the feature and clang never reads it.",
            fix,
        )
    return {name: _read_buckets(path, fix) for name, path in paths.items()}


def covered_by(folder: files.StrPath, features: Sequence[Feature]) -> tuple[Feature, ...]:
    """`features`; but for a vocabulary of ml-compiler-opt's, less the three that it never has.

    Any other gap is left for `load_vocabulary` to refuse.
    """
    ours = [_DESCRIPTION, *(name + _SUFFIX for name in NEWER_THAN_ML_COMPILER_OPT)]
    if not any(Path(folder).glob(f"*{_SUFFIX}")) or any(Path(folder, n).exists() for n in ours):
        return tuple(features)
    if left_out := [f.name for f in features if f.name in NEWER_THAN_ML_COMPILER_OPT]:
        progress.say(
            f"{folder} has ml-compiler-opt's features, so the policy goes without "
            + ", ".join(left_out)
        )
    return tuple(feature for feature in features if feature.name not in left_out)


def _read_buckets(path: Path, fix: str) -> NDArray[np.float32]:
    values = []
    for number, line in enumerate(files.read_text(path, fix).split("\n"), 1):
        # Editors and spreadsheets add comments, quotes, empty cells and typographic minus signs.
        text = line.partition("#")[0].rstrip(",; \t").strip('" \t').replace("\N{MINUS SIGN}", "-")
        if not text:
            continue
        try:
            values.append(float(text))
        except ValueError:
            values.append(math.nan)
        if not abs(values[-1]) <= _GREATEST:
            raise CompilerOptError(
                f"{path}, line {number}: {text[:40]!r} is not one finite number such as -1250.5",
                f"mend that line, or {fix}",
            )
        if len(values) > MAX_BUCKETS:
            raise CompilerOptError(f"{path} is over the limit of {MAX_BUCKETS} buckets", fix)
    if not values:
        raise CompilerOptError(f"{path} is empty, so feature '{path.stem}' has no vocabulary", fix)
    return np.sort(np.array(values, np.float32))
