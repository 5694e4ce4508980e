"""A trace on disk: TFRecords of SequenceExample, one for each module that has decisions.

The file is not compressed. Each feature list has one step for each decision:

    each input feature  Its value or vector: `float_list` for a float dtype, else `int64_list`.
    inlining_default    What the heuristic would have done, 0 or 1.
    inlining_decision   What was decided. Cloning imitates this.
    reward              The fraction of the heuristic's object bytes that the module saved.

The context has `format_version` (1), `generator` (the release's mark), `module` (its name) and
`features` (JSON: `[name, source, dtype, shape]` for each input). A trace with no context is read as
ml-compiler-opt's, and its features are those of its first record.

A trace of passes has one record for each knob, which `module` names. A step is a function that
tried it: its features, a number `try` that the knobs tried together share, whether it had the knob
before (`inlining_default`) and after, and the bytes that the try saved (`reward`).
"""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.features.quantiles import split_columns
from compiler_opt.features.settings import DTYPES, NAME
from compiler_opt.features.spec import (
    DECISION,
    DEFAULT_DECISION,
    NOT_INPUTS,
    REWARD,
    Feature,
    Source,
    feature_set,
)
from compiler_opt.outputs import kinds
from compiler_opt.quiet_tf import tf

FORMAT_VERSION = 1
Traces = files.StrPath | Sequence[files.StrPath]
_Declared = list[tuple[str, Source, str, tuple[files.Positive, ...]]]  # as in Feature
_AGAIN = "compiler-opt trace CORPUS --out FILE"


@dataclass(frozen=True, eq=False)
class Episode:
    """One module's decisions, in order."""

    module: str
    values: NDArray[np.float32]  # [decisions, columns of the features]
    default: NDArray[np.bool_]  # what the heuristic would have done
    decision: NDArray[np.bool_]
    # The share of the heuristic's object bytes that was saved; or a column with each step's own.
    reward: float | NDArray[np.float32] = 0.0


def write_trace(
    path: files.StrPath, features: Sequence[Feature], episodes: Iterable[Episode]
) -> None:
    """Writes episodes as they come. If `episodes` raises, what was at `path` stays."""
    spec = json.dumps([[f.name, f.source.value, f.dtype, list(f.shape)] for f in features])
    with files.new_file(Path(path)) as partial:
        partial.touch()  # for the usual errors in the usual form
        try:
            with tf.io.TFRecordWriter(os.fsencode(partial)) as writer:
                for episode in episodes:
                    if len(episode.decision):
                        writer.write(_encode(episode, features, spec))
        except tf.errors.OpError as error:
            code = errno.EFBIG if os.strerror(errno.EFBIG) in error.message else errno.ENOSPC
            raise OSError(code, os.strerror(code)) from None


def _encode(episode: Episode, features: Sequence[Feature], spec: str) -> bytes:
    example = tf.train.SequenceExample()
    context = example.context.feature
    context["format_version"].int64_list.value.append(FORMAT_VERSION)
    context["module"].bytes_list.value.append(os.fsencode(episode.module))
    context["features"].bytes_list.value.append(spec.encode())
    columns = split_columns(features, episode.values) | {
        DEFAULT_DECISION.name: episode.default[:, None],
        DECISION.name: episode.decision[:, None],
        REWARD.name: np.full((len(episode.decision), 1), episode.reward),
    }
    for feature in (*features, *NOT_INPUTS.values()):
        # Joined messages parse as one, and values repeat, so few are ever built.
        encode = functools.partial(_encode_step, _is_float(feature))
        steps = b"".join(map(encode, *columns[feature.name].T.tolist()))
        example.feature_lists.feature_list[feature.name].MergeFromString(steps)
    marked = tf.train.SequenceExample()  # it comes first, so that the mark is at the file's start
    marked.context.feature["generator"].bytes_list.value.append(kinds.TRACE.mark.encode())
    return bytes(marked.SerializeToString() + example.SerializeToString(deterministic=True))


@functools.lru_cache(maxsize=1 << 14)
def _encode_step(is_float: bool, *values: float) -> bytes:
    steps = tf.train.FeatureList()
    if is_float:
        steps.feature.add().float_list.value.extend(values)
    else:
        steps.feature.add().int64_list.value.extend(min(int(x), (1 << 63) - 1) for x in values)
    return bytes(steps.SerializeToString())


def _is_float(feature: Feature) -> bool:
    return feature.dtype.startswith("float")


class TraceReader:
    """Reads our traces and ml-compiler-opt's, one module in memory at a time."""

    def __init__(self, traces: Traces) -> None:
        self._paths = [Path(path) for path in files.as_list(traces)]
        if not self._paths:
            raise CompilerOptError("no trace was given", _AGAIN)
        self.name = ", ".join(map(str, self._paths))
        layouts = [_features_of(path) for path in self._paths]
        for path, layout in zip(self._paths, layouts, strict=True):
            if odd := sorted({feature.name for feature in set(layout) ^ set(layouts[0])}):
                raise CompilerOptError(
                    f"{self._paths[0]} and {path} differ in the feature(s) {', '.join(odd)}",
                    "record them with the same --features and gin settings",
                )
        self.features = layouts[0]  # the inputs; never a label or the reward

    def modules(self) -> Iterator[str]:
        """The name of each episode of one of our traces, in the order of `read`."""
        for path in self._paths:
            with _naming_damage(path):
                for record in _records(path).as_numpy_iterator():
                    context = tf.train.SequenceExample.FromString(record).context
                    yield os.fsdecode(context.feature["module"].bytes_list.value[0])

    def read(
        self, features: Sequence[Feature]
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.bool_]]]:
        """For each module: these features side by side, and the decisions that were made."""
        wanted = (*features, DECISION)
        kinds = {
            f.name: tf.io.FixedLenSequenceFeature(
                [f.width], tf.float32 if _is_float(f) else tf.int64, allow_missing=True
            )
            for f in wanted
        }

        def parse(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            _, lists = tf.io.parse_single_sequence_example(record, sequence_features=kinds)
            parts = [tf.cast(lists[f.name], tf.float32) for f in wanted]
            # Concatenation overlooks empty tensors, so their lengths are looked at afterwards.
            return tf.concat([tf.reshape(part, [-1]) for part in parts], 0), tf.stack(
                [tf.shape(part)[0] for part in parts]
            )

        compiled = tf.function(parse, autograph=False)  # once; a Dataset would for each file
        for path in self._paths:
            with _naming_damage(path):
                for number, (flat, lengths) in enumerate(map(compiled, _records(path)), 1):
                    place = f"{path}, record {number}"
                    rows = _as_rows(flat.numpy(), lengths.numpy(), wanted, place)
                    if len(rows):
                        yield rows[:, :-1], rows[:, -1] > 0


def _as_rows(
    flat: NDArray[np.float32], lengths: NDArray[np.int32], wanted: Sequence[Feature], place: str
) -> NDArray[np.float32]:
    steps = int(lengths.max())
    if short := [f.name for f, length in zip(wanted, lengths, strict=True) if length != steps]:
        raise CompilerOptError(
            f"{place}: {', '.join(short)} lack(s) a value for some of its {steps} decisions", _AGAIN
        )
    parts = np.split(flat, np.cumsum([steps * f.width for f in wanted[:-1]]))
    rows = np.hstack([p.reshape(steps, f.width) for p, f in zip(parts, wanted, strict=True)])
    if not np.isfinite(rows).all():
        name = next(n for n, x in split_columns(wanted, rows).items() if not np.isfinite(x).all())
        raise CompilerOptError(
            f"{place}: feature '{name}' has a value that is not finite",
            "mend the code that computes it, and record the trace again",
        )
    return rows


def _records(path: Path) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(os.fsencode(path.absolute()))


@contextlib.contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except tf.errors.DataLossError:
        raise CompilerOptError(
            f"{path} is cut short, damaged, or not an uncompressed TFRecord file", _AGAIN
        ) from None
    except (tf.errors.InvalidArgumentError, DecodeError):
        raise CompilerOptError(
            f"{path} has a record that is no SequenceExample with the features of the first", _AGAIN
        ) from None


def _features_of(path: Path) -> tuple[Feature, ...]:
    """The inputs of the first record that has decisions."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise CompilerOptError(f"cannot read {path}: {error.strerror}", _AGAIN) from None
    with _naming_damage(path):
        for record in _records(path).as_numpy_iterator():
            example = tf.train.SequenceExample.FromString(record)
            lists = {
                n: x.feature for n, x in example.feature_lists.feature_list.items() if x.feature
            }
            if not lists:
                continue
            if DECISION.name not in lists:
                raise CompilerOptError(f"{path} has no {DECISION.name}: it is not about inlining")
            context = example.context.feature
            found = _declared(path, context) if "format_version" in context else _guessed(lists)
            if inputs := tuple(f for f in found if f.name not in NOT_INPUTS):
                return inputs
    raise CompilerOptError(f"{path} holds no decisions", _AGAIN)


def _declared(path: Path, context: Any) -> list[Feature]:
    version = max(context["format_version"].int64_list.value, default=0)
    files.decode({"version": version}, dict, path, newest=FORMAT_VERSION)
    with contextlib.suppress(ValueError, IndexError, RecursionError):
        rows = msgspec.json.decode(context["features"].bytes_list.value[0], type=_Declared)
        # Names become file names in a vocabulary.
        if all(NAME.fullmatch(name) and dtype in DTYPES for name, _, dtype, _ in rows):
            return [Feature(*row) for row in rows]
    raise CompilerOptError(f"the list of features in {path} is damaged", _AGAIN)


def _guessed(lists: dict[str, Any]) -> list[Feature]:
    """For a trace that does not declare them: the spec's features, then whatever else it has."""
    known = {f.name: f for f in feature_set("extended")}
    features = []
    for name in [*(n for n in known if n in lists), *sorted(lists.keys() - known.keys())]:
        floats, integers = lists[name][0].float_list.value, lists[name][0].int64_list.value
        if NAME.fullmatch(name) and (floats or integers):
            source = known[name].source if name in known else Source.LLVM
            dtype = "float32" if floats else "int64"
            features.append(Feature(name, source, dtype, (len(floats or integers),)))
    return features
