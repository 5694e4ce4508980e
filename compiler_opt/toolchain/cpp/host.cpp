#include "host.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/BinaryFormat/Magic.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace compiler_opt {

/// Any input that is not machine code or bitcode is a script. Most, such as
/// libc.so, only name libraries.
static bool laysOutSections(const char *Path) {
  static const Regex Command("(SECTIONS[[:space:]]*(\\{|/\\*)|INCLUDE)");
  if (!sys::fs::is_regular_file(Path))
    return false;
  const auto File = MemoryBuffer::getFile(Path, false, false);
  return File && identify_magic((*File)->getBuffer()) == file_magic::unknown &&
         Command.match((*File)->getBuffer());
}

bool linkHasLayoutScript() {
  // No hook shows a plugin the linker's options.
  const auto Line = MemoryBuffer::getFileAsStream("/proc/self/cmdline");
  if (!Line)
    return true;
  SmallVector<const char *> Words;
  for (StringRef Rest = (*Line)->getBuffer(); !Rest.empty();
       Rest = Rest.split('\0').second)
    Words.push_back(Rest.data());
  BumpPtrAllocator Storage;
  StringSaver Saver(Storage);
  if (!cl::ExpandResponseFiles(Saver, cl::TokenizeGNUCommandLine, Words))
    return true;
  static const Regex Script("^(-T|-dT|--?script|--?default-script)");
  static const Regex Address("^-T(text|data|bss)(-segment)?(=|$)");
  static const Regex Output("^--?(o|output|Map|dependency-file)$");
  for (size_t I = 1; I < Words.size(); ++I)
    if (Script.match(Words[I])
            ? !Address.match(Words[I])
            : !Output.match(Words[I - 1]) && laysOutSections(Words[I]))
      return true;
  return false;
}

void forbidNewLibraryCalls(Module &M, ModuleAnalysisManager &MAM,
                           function_ref<bool(const Function &)> In) {
  FunctionAnalysisManager &FAM =
      MAM.getResult<FunctionAnalysisManagerModuleProxy>(M).getManager();
  const TargetLibraryInfoImpl Known{Triple(M.getTargetTriple())};
  const TargetLibraryInfo Library(Known);
  AttrBuilder Forbidden(M.getContext());
  for (unsigned I = 0; I < NumLibFuncs; ++I) {
    const LibFunc Which = LibFunc(I);
    // The code generator calls these three at will, so every link keeps them.
    if (Which == NotLibFunc || !Library.has(Which) || Which == LibFunc_memcpy ||
        Which == LibFunc_memmove || Which == LibFunc_memset)
      continue;
    const StringRef Name = Library.getName(Which);
    const Function *Present = M.getFunction(Name);
    if (!Name.starts_with("_Z") && // no pass makes up a call to `new`
        !(Present && Present->isDeclaration()))
      Forbidden.addAttribute(("no-builtin-" + Name).str());
  }
  // Callers get them too, as LLVM inlines no function into one that forbids
  // less.
  SetVector<Function *> Bound;
  for (Function &F : make_filter_range(M, In))
    Bound.insert(&F);
  for (size_t I = 0; I < Bound.size(); ++I)
    for (User *U : Bound[I]->users())
      if (auto *Call = dyn_cast<CallBase>(U))
        Bound.insert(Call->getCaller());
  DenseMap<AttributeList, AttributeList> Extended;
  for (Function &F : make_pointee_range(Bound)) {
    auto [Entry, IsNew] = Extended.try_emplace(F.getAttributes());
    if (IsNew)
      Entry->second = Entry->first.addFnAttributes(M.getContext(), Forbidden);
    F.setAttributes(Entry->second);
  }
  FAM.clear();
}

} // namespace compiler_opt
