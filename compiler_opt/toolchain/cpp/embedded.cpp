// Settings of a deployed plugin: the policy is linked in, and nothing is read.
#include "model.h"

// The build defines MARK, by which compiler-opt knows its own files.
asm(".ident \"" MARK "\"");

// The build puts model.bin in the working directory.
asm(".section .rodata\n"
    ".balign 8\n"
    "compiler_opt_model_begin:\n"
    ".incbin \"model.bin\"\n"
    "compiler_opt_model_end:\n"
    ".text\n");

extern "C" __attribute__((visibility("hidden")))
const char compiler_opt_model_begin[],
    compiler_opt_model_end[];

const compiler_opt::Settings &compiler_opt::settings() {
  static const Settings Embedded = [] {
    Settings S;
    S.ModelBytes = {compiler_opt_model_begin,
                    size_t(compiler_opt_model_end - compiler_opt_model_begin)};
    return S;
  }();
  return Embedded;
}
