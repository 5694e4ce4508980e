"""An export, compiled into a real clang."""

from dataclasses import replace

from release_clang import RELEASE, SAMPLES, build_clang, objects, stock

from compiler_opt.export.export import export
from compiler_opt.export.plugin import plugin
from compiler_opt.policy.policy import NO_FRAME_BOUND
from compiler_opt.policy.storage import load_policy
from compiler_opt.toolchain.workers import Workers


def test_a_release_mode_clang_gives_the_plugins_objects(tmp_path):
    workers = Workers(clang=stock().clang)
    exported = export("pretrained-llvm", tmp_path / "my model", workers=workers)
    clang = build_clang(tmp_path / "llvm", exported.aot_object.parent)
    # Release mode has no rule on the stack.
    policy = replace(load_policy("pretrained-llvm"), max_frame_growth=NO_FRAME_BOUND)
    flag = plugin(policy, tmp_path / "policy.so", workers=workers).compile_flag

    def compiled(clang, *flags):
        return objects(clang, tmp_path, *flags, programs=sorted(SAMPLES.iterdir()))

    released, plain = compiled(clang, *RELEASE), compiled(stock().clang)
    assert released == compiled(stock().clang, flag)
    assert released != plain
    assert compiled(clang) == plain
