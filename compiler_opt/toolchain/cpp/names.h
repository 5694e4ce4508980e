// What a mangled name says about how widely a function is shared.
#ifndef COMPILER_OPT_NAMES_H
#define COMPILER_OPT_NAMES_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <bitset>

namespace compiler_opt {

struct NameParts {
  std::bitset<256> Identifiers; // a hashed set, template arguments included
  unsigned Templates = 0;       // argument lists in its own qualified name
  bool Reserved = false; // it or its class is a library's own: _M_erase, __sort
  bool Constructor = false;
  bool Operator = false;
  // Hashes of identifiers: all of them, and its own classes and namespaces.
  llvm::SmallVector<uint32_t, 8> Mentioned, Scopes;
};

/// A rough scan of the Itanium mangling. Any other name gives no parts.
NameParts scanName(llvm::StringRef Mangled);

/// `Name` less the `.N` that keeps a static apart from its namesakes in a full
/// LTO link. N changes with any change to the program.
llvm::StringRef withoutRenaming(llvm::StringRef Name);

/// The hash by which a policy knows a function: `name_key` in decisions.py.
uint64_t keyOf(llvm::StringRef Name);

bool isStandardLibrary(llvm::StringRef Mangled);
/// Whether every C++ program has this symbol: `new`, `__cxa_throw` and so on.
bool isRuntimeOfCxx(llvm::StringRef Mangled);
bool isDestructor(llvm::StringRef Mangled);

} // namespace compiler_opt
#endif
