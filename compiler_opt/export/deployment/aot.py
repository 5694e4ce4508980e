"""Compiles a SavedModel ahead of time, as LLVM's build does with `saved_model_cli`.

It takes that command's two steps in this process, which saves importing TensorFlow again and
keeps the folder's path out of the symbols, so that the same model gives the same bytes.
"""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from compiler_opt import files
from compiler_opt.errors import CompilerOptError
from compiler_opt.export.deployment.native import HEADER, OBJECT
from compiler_opt.export.graph.from_saved_model import read_meta_graph
from compiler_opt.policy.foreign import SIGNATURE
from compiler_opt.quiet_tf import silenced, tf
from compiler_opt.toolchain import process

# isort: split
from tensorflow.python import _pywrap_tfcompile
from tensorflow.python.tools import saved_model_aot_compile

TRIPLE = f"{platform.machine()}-unknown-linux-gnu"
_ONE_THREAD = "--xla_cpu_multi_thread_eigen=false"


class AotError(CompilerOptError):
    """XLA cannot compile the model."""


def compile_aot(saved_model: Path, out: Path) -> frozenset[str]:
    """Writes the header and the object into `out`, and gives the inputs that were not pruned."""
    if _ONE_THREAD not in os.environ.get("XLA_FLAGS", ""):
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_ONE_THREAD}".strip()
    out.mkdir(exist_ok=True)
    with files.scratch_folder() as scratch, silenced():
        try:
            graph, config = saved_model_aot_compile.freeze_model(
                checkpoint_path=str(saved_model / "variables/variables"),
                meta_graph_def=read_meta_graph(saved_model),
                output_prefix=scratch,
                signature_def_key=SIGNATURE,
                variables_to_feed=[],
            )
            _pywrap_tfcompile.Compile(
                graph=graph,
                config=config,
                cpp_class="llvm::InlinerSizeModel",
                target_triple=TRIPLE,
                entry_point="__xla_InlinerSizeModel",
                out_function_object=str(out / OBJECT),
                out_header=str(out / HEADER),
                out_metadata_object=os.path.join(scratch, "metadata.o"),
                gen_name_to_index=True,
                gen_program_shape=False,
            )
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise AotError(f"XLA cannot compile it: {process.excerpt(str(error), 2)}") from None
    # The table that LookupArgIndex searches.
    return frozenset(re.findall(r'"feed_([^"]+)"', (out / HEADER).read_text()))
