#pragma once

#include <string>

namespace compiler_opt {

/// The generated class, behind the five methods that LLVM calls. Only
/// compiled_model.cpp then has to be compiled again for each model.
class CompiledModel {
public:
  CompiledModel();
  CompiledModel(const CompiledModel &) = delete;
  ~CompiledModel();

  int LookupArgIndex(const std::string &Name);
  int LookupResultIndex(const std::string &Name);
  void Run();
  void *arg_data(int Index);
  void *result_data(int Index);

private:
  struct Generated;
  Generated *Model;
};

} // namespace compiler_opt
