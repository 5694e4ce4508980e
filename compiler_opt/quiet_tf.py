"""TensorFlow and Keras, imported without log noise and set up to repeat their results.

Import them from here only, and only in modules that need them: it costs seconds.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

from absl.logging import vlog_is_on

from compiler_opt import install

install.require_full()

os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops what native code writes to standard error, which no log level controls.

    Under --verbosity nothing is dropped, since other threads log their commands meanwhile.
    """
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(saved if vlog_is_on(1) else sink.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(saved, 2)
        os.close(saved)


with silenced():
    import tensorflow as tf
    import tf_keras as keras

for _name in () if vlog_is_on(1) else ("tensorflow", "absl"):
    logging.getLogger(_name).setLevel(logging.ERROR)

# Sums must not depend on the number of cores. The caller may have started TensorFlow already.
with contextlib.suppress(RuntimeError):
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)

__all__ = ["keras", "silenced", "tf"]
