// An EmitC model, included as LLVM's build includes it and used as its
// EmitCModelRunner uses it, behind the methods of an AOT model.
#include "compiled_model.h"

#include <cstdint>
#include <iterator>
#include <map>

namespace llvm {
namespace inliner_Model1_ns {
#include "InlinerSizeModel.inc"
} // namespace inliner_Model1_ns
} // namespace llvm

namespace compiler_opt {

struct CompiledModel::Generated {
  llvm::inliner_Model1_ns::Model EmitC;
  int64_t Decision;
  static_assert(sizeof(EmitC()) == sizeof(Decision), "LLVM reads an int64_t");
};

CompiledModel::CompiledModel() : Model(new Generated()) {}
CompiledModel::~CompiledModel() { delete Model; }

int CompiledModel::LookupArgIndex(const std::string &Name) {
  const auto &Buffers = Model->EmitC.reflectionMap;
  const auto Found = Buffers.find(Name.substr(sizeof("feed_") - 1));
  return Found == Buffers.end() ? -1 : std::distance(Buffers.begin(), Found);
}
int CompiledModel::LookupResultIndex(const std::string &) { return 0; }
void CompiledModel::Run() { Model->Decision = Model->EmitC(); }
void *CompiledModel::arg_data(int Index) {
  return std::next(Model->EmitC.reflectionMap.begin(), Index)->second;
}
void *CompiledModel::result_data(int) { return &Model->Decision; }

} // namespace compiler_opt
