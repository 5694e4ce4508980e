#include "names.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Demangle/Demangle.h"
#include "llvm/Support/MD5.h"

using namespace llvm;

namespace compiler_opt {

/// Takes a length, and that many characters, off the front.
static StringRef takeIdentifier(StringRef &Rest) {
  size_t Length = 0;
  for (; !Rest.empty() && isDigit(Rest.front()); Rest = Rest.drop_front())
    Length = std::min(Length * 10 + (Rest.front() - '0'), Rest.size());
  StringRef Identifier = Rest.take_front(Length);
  Rest = Rest.substr(Length);
  return Identifier;
}

static bool isLibraryNamespace(StringRef Identifier) {
  return Identifier == "__cxx11" || Identifier == "__1" ||
         Identifier == "__ndk1" || Identifier == "__gnu_cxx";
}

NameParts scanName(StringRef Rest) {
  NameParts Parts;
  if (!Rest.consume_front("_Z"))
    return Parts;
  const bool Nested = Rest.consume_front("N");
  int Depth = 0;
  bool InName = true, Named = false; // parameter types follow the name
  bool EndsWithIdentifier = false;   // its qualified name, unlike an operator's
  while (!Rest.empty() && Rest.front() != '.') {
    const char Code = Rest[0], Next = Rest.size() > 1 ? Rest[1] : '\0';
    if (!Nested && Named && !Depth && Code != 'I' && Code != 'B')
      InName = false;
    const bool Own = InName && !Depth;
    if (isDigit(Code)) {
      StringRef Identifier = takeIdentifier(Rest);
      Named = true;
      if (isLibraryNamespace(Identifier))
        continue;
      uint32_t Hash = 0;
      for (unsigned char C : Identifier)
        Hash = (Hash ^ C) * 0x9E3779B1u;
      Parts.Identifiers.set(Hash >> 24);
      if (!is_contained(Parts.Mentioned, Hash))
        Parts.Mentioned.push_back(Hash);
      if (Own)
        Parts.Scopes.push_back(Hash);
      EndsWithIdentifier |= Own;
      Parts.Reserved |= Own && Identifier.starts_with("_");
      continue;
    }
    Rest = Rest.drop_front();
    if (Code == 'B' && isDigit(Next)) {
      takeIdentifier(Rest); // an ABI tag
    } else if ((Code == 'S' || Code == 'C' || Code == 'D') &&
               (isLower(Next) || (Code != 'S' && isDigit(Next)))) {
      Parts.Constructor |= Own && Code == 'C';
      EndsWithIdentifier &= !Own;
      Rest = Rest.drop_front();
    } else if (Code == 'S' || Code == 'T' || Code == 'A') {
      Rest = Rest.split('_').second; // a back-reference, or an array's size
    } else if (Code == 'L' && Depth && isLower(Next)) {
      Rest = Rest.split('E').second; // a literal
    } else if (StringRef("INJXF").contains(Code)) {
      Parts.Templates += Own && Code == 'I';
      ++Depth;
    } else if (Code == 'E') {
      InName &= Depth > 0;
      Depth -= Depth > 0;
    } else if (Own && isLower(Code)) {
      Parts.Operator = Named = true;
      EndsWithIdentifier = false;
      Rest = Rest.substr(1);
    }
  }
  if (EndsWithIdentifier)
    Parts.Scopes.pop_back();
  return Parts;
}

StringRef withoutRenaming(StringRef Name) {
  constexpr size_t MaxDigits = 9; // longer numbers are hashes, which are stable
  while (true) {
    auto [Stem, Number] = Name.rsplit('.');
    if (Number.empty() || Number.size() > MaxDigits || !all_of(Number, isDigit))
      return Name;
    Name = Stem;
  }
}

uint64_t keyOf(StringRef Name) {
  return MD5Hash(withoutRenaming(Name.split(".llvm.").first));
}

bool isStandardLibrary(StringRef Name) {
  if (!Name.consume_front("_Z"))
    return false;
  Name = Name.ltrim("ZNKRO");
  return Name.starts_with("S") || Name.starts_with("9__gnu_cxx");
}

bool isRuntimeOfCxx(StringRef Name) {
  for (StringRef Start : {"__cxa_", "__gxx_", "__dynamic_cast", "__dso_handle",
                          "_Znw", "_Zna", "_Zdl", "_Zda", "_ZT"})
    if (Name.starts_with(Start))
      return true;
  return isStandardLibrary(Name);
}

bool isDestructor(StringRef Mangled) {
  const std::string Name = Mangled.split('.').first.str();
  ItaniumPartialDemangler Parsed;
  if (!StringRef(Name).ends_with("Ev") ||
      Parsed.partialDemangle(Name.c_str()) || !Parsed.isCtorOrDtor())
    return false;
  char *Base = Parsed.getFunctionBaseName(nullptr, nullptr);
  const bool Found = Base && *Base == '~';
  std::free(Base);
  return Found;
}

} // namespace compiler_opt
