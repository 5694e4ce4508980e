#include "unit.h"

#include <cstdlib>
#include <map>

namespace compiler_opt {
namespace {

/// The first global that a line of IR names, as the object file spells it.
std::string globalIn(Text Line) {
  Line.remove_prefix(std::min(Line.find('@'), Line.size()));
  const Text Written = takeSymbol(Line);
  std::string Name;
  for (size_t I = 0; I < Written.size(); ++I)
    if (Written[I] == '\\') { // as in "\C3\A9"
      const std::string Digits(Written.substr(I + 1, 2));
      Name += char(std::strtoul(Digits.c_str(), nullptr, 16));
      I += 2;
    } else {
      Name += Written[I];
    }
  return Name.substr(startsWith(Name, "\1")); // which marks an `asm` name
}

bool isStandardLibrary(Text Name) {
  if (!startsWith(Name, "_Z"))
    return false;
  Name.remove_prefix(std::min(Name.find_first_not_of("ZNKRO", 2), Name.size()));
  return startsWithAny(Name, {"S", "9__gnu_cxx"});
}

bool isRuntimeOfCxx(Text Name) {
  return isStandardLibrary(Name) ||
         startsWithAny(Name,
                       {"__cxa_", "__gxx_", "__dynamic_cast", "__dso_handle",
                        "_Znw", "_Zna", "_Zdl", "_Zda", "_ZT"});
}

/// The hazard in the line that starts a function, or in a list of attributes.
const char *hazardOfAttributes(Text Line) {
  if ((contains(Line, " section \"") &&
       !contains(Line, " section \".text.startup\"")) ||
      containsAny(Line, {" partition \"", "\"implicit-section-name\""}))
    return "a function is placed in a section of its own choosing";
  if (contains(Line, "\"dontcall-"))
    return "it calls a function with the error or warning attribute";
  if (containsAny(Line,
                  {" naked ", " returns_twice ", "_intrcc ", "\"interrupt\"",
                   "\"signal\"", "\"no_caller_saved_registers\"",
                   "\"cmse_nonsecure_entry\""}))
    return "a function is naked, handles an interrupt or calls setjmp";
  return nullptr;
}

const char *hazardOfInstruction(Text Line, Text Function) {
  if (contains(Line, " asm "))
    return "a function has inline assembly";
  const Text Intrinsic = between(Line, "@llvm.", "(");
  // The C++ library uses is.constant only to choose between ways to one result.
  if (startsWith(Intrinsic, "objectsize") ||
      (startsWith(Intrinsic, "is.constant") && !isStandardLibrary(Function)))
    return "a function checks something at compile time";
  if (startsWithAny(Intrinsic,
                    {"returnaddress", "addressofreturnaddress", "frameaddress",
                     "sponentry", "eh.dwarf.cfa", "eh.unwind.init",
                     "eh.sjlj.setjmp", "read_register",
                     "read_volatile_register", "write_register"}))
    return "a function looks at its own frame";
  return nullptr;
}

} // namespace

Unit::Unit(Text IR) {
  std::string Function; // whose body is being read
  std::set<Text> GroupsOfDefinitions;
  bool Guarded = false, Unguarded = false;
  while (!IR.empty()) {
    const Text Line = takeUntil(IR, "\n");
    const bool Defines = startsWith(Line, "define ");
    const char *Found = nullptr;
    if (startsWith(Line, "  ")) {
      Found = hazardOfInstruction(Line, Function);
    } else if (startsWith(Line, "target triple")) {
      Triple = between(Line, "\"", "\"");
    } else if (startsWith(Line, "attributes #")) { // they follow the functions
      Found = hazardOfAttributes(Line);
      if (GroupsOfDefinitions.count(between(Line, " #", " ")) &&
          !contains(Line, " noinline "))
        (contains(Line, " ssp") ? Guarded : Unguarded) = true;
    } else if (Defines || startsWithAny(Line, {"declare ", "@"})) {
      const std::string Name = globalIn(Line);
      if (Line[0] != '@')
        Functions.insert(Name);
      if (Defines) {
        Function = Name;
        Found = hazardOfAttributes(Line);
        GroupsOfDefinitions.insert(between(Line, " #", " "));
      }
      if ((startsWith(Line, "declare ") ||
           containsAny(Line, {" = external ", " available_externally "})) &&
          !contains(Line, " extern_weak ") && !isRuntimeOfCxx(Name))
        Foreign.insert(Name);
    }
    Hazard = Hazard ? Hazard : Found;
  }
  if (!Hazard && Guarded && Unguarded)
    Hazard = "only some of its functions have a stack protector";
}

bool Unit::isBareMetal() const {
  Text Parts = Triple; // architecture, vendor, system, environment
  const Text Architecture = takeUntil(Parts, "-");
  takeUntil(Parts, "-");
  const Text System = takeUntil(Parts, "-");
  return !startsWith(Architecture, "wasm") &&
         (System.empty() || among(System, "none unknown elf eabi eabihf"));
}

} // namespace compiler_opt
