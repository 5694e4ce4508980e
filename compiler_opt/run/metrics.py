"""A run's figures as JSON lines and as TensorBoard scalars."""

from __future__ import annotations

import errno
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt import files


def write_metrics(folder: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Writes both files anew from a row per iteration, so a resumed run leaves no gap or repeat."""
    events = folder / "tensorboard" / "events.out.tfevents.0.run"
    if not history:  # any that are there are of an earlier run
        for path in (folder / "metrics.jsonl", events):
            path.unlink(missing_ok=True)
        return
    from compiler_opt.quiet_tf import tf

    finite = [{name: x for name, x in row.items() if math.isfinite(x)} for row in history]
    with files.new_file(folder / "metrics.jsonl") as partial:
        partial.write_text("".join(json.dumps(row) + "\n" for row in finite))
    with files.new_file(events) as partial:
        try:
            with tf.io.TFRecordWriter(str(partial)) as writer:
                writer.write(tf.compat.v1.Event(file_version="brain.Event:2").SerializeToString())
                for row in finite:
                    event = tf.compat.v1.Event(step=int(row["compiles"]), wall_time=row["time"])
                    for name in sorted(row.keys() - {"compiles", "time"}):
                        event.summary.value.add(tag=name, simple_value=row[name])
                    writer.write(event.SerializeToString())
        except tf.errors.OpError as error:
            raise OSError(errno.ENOSPC, error.message, str(events)) from None
