// Runs a compiled model on recorded decisions, and prints 0 or 1 for each.
//
//   replay ROWS_FILE ROW_COUNT [INPUT_NAME BYTES]...
//   replay --missing [INPUT_NAME]...
//
// A row holds the raw values of these inputs, side by side. The second form
// prints the names that the model has no buffer for.
#include "compiled_model.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>

int main(int Count, char **Arguments) {
  compiler_opt::CompiledModel Model;
  if (Count > 1 && Arguments[1] == std::string("--missing")) {
    for (int I = 2; I < Count; ++I)
      if (Model.LookupArgIndex(std::string("feed_") + Arguments[I]) < 0)
        std::puts(Arguments[I]);
    return 0;
  }
  const int Result = Model.LookupResultIndex("fetch_inlining_decision");
  std::FILE *Rows = Count > 2 ? std::fopen(Arguments[1], "rb") : nullptr;
  if (!Rows || Result < 0)
    return 1;
  for (int Left = std::atoi(Arguments[2]); Left > 0; --Left) {
    for (int I = 3; I + 1 < Count; I += 2) {
      const int Index =
          Model.LookupArgIndex(std::string("feed_") + Arguments[I]);
      const size_t Bytes = std::atoi(Arguments[I + 1]);
      if (Index < 0 ||
          std::fread(Model.arg_data(Index), 1, Bytes, Rows) != Bytes)
        return 1;
    }
    Model.Run();
    std::putchar(*static_cast<int64_t *>(Model.result_data(Result)) ? '1'
                                                                    : '0');
  }
  return 0;
}
