#include "compiled_model.h"

#include "InlinerSizeModel.h"

namespace compiler_opt {

struct CompiledModel::Generated {
  llvm::InlinerSizeModel Aot;
};

CompiledModel::CompiledModel() : Model(new Generated) {}
CompiledModel::~CompiledModel() { delete Model; }

int CompiledModel::LookupArgIndex(const std::string &Name) {
  return Model->Aot.LookupArgIndex(Name);
}
int CompiledModel::LookupResultIndex(const std::string &Name) {
  return Model->Aot.LookupResultIndex(Name);
}
void CompiledModel::Run() { Model->Aot.Run(); }
void *CompiledModel::arg_data(int Index) { return Model->Aot.arg_data(Index); }
void *CompiledModel::result_data(int Index) {
  return Model->Aot.result_data(Index);
}

} // namespace compiler_opt
