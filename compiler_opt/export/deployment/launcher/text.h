// Small helpers for reading command lines, IR and assembly.
#ifndef COMPILER_OPT_LAUNCHER_TEXT_H
#define COMPILER_OPT_LAUNCHER_TEXT_H

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>
#include <string_view>

namespace compiler_opt {

using Text = std::string_view;

inline bool startsWith(Text Whole, Text Start) {
  return Whole.substr(0, Start.size()) == Start;
}

inline bool startsWithAny(Text Whole, std::initializer_list<Text> Starts) {
  return std::any_of(Starts.begin(), Starts.end(),
                     [&](Text Start) { return startsWith(Whole, Start); });
}

inline bool contains(Text Whole, Text Part) {
  return Whole.find(Part) != Whole.npos;
}

inline bool containsAny(Text Whole, std::initializer_list<Text> Parts) {
  return std::any_of(Parts.begin(), Parts.end(),
                     [&](Text Part) { return contains(Whole, Part); });
}

/// Removes from `Rest` and gives what comes before the first of `Separators`.
inline Text takeUntil(Text &Rest, Text Separators) {
  const Text Taken = Rest.substr(0, Rest.find_first_of(Separators));
  Rest.remove_prefix(std::min(Taken.size() + 1, Rest.size()));
  return Taken;
}

/// Whether `Word` is one of the words of `List`, which spaces separate.
inline bool among(Text Word, Text List) {
  while (!List.empty())
    if (takeUntil(List, " ") == Word)
      return true;
  return false;
}

/// What lies between the first `Before` and the next `After`, or nothing.
inline Text between(Text Whole, Text Before, Text After) {
  const size_t Start = Whole.find(Before);
  if (Start == Whole.npos)
    return {};
  Whole.remove_prefix(Start + Before.size());
  return Whole.substr(0, Whole.find(After));
}

/// Removes from `Rest` and gives its next symbol, which may be in quotes.
inline Text takeSymbol(Text &Rest) {
  const auto InSymbol = [](unsigned char C) {
    return std::isalnum(C) || C == '_' || C == '.' || C == '$' || C > 127;
  };
  while (!Rest.empty() && Rest[0] != '"' && !InSymbol(Rest[0]))
    Rest.remove_prefix(1);
  if (startsWith(Rest, "\"")) {
    Rest.remove_prefix(1);
    return takeUntil(Rest, "\"");
  }
  const Text Symbol = Rest.substr(
      0, std::find_if_not(Rest.begin(), Rest.end(), InSymbol) - Rest.begin());
  Rest.remove_prefix(Symbol.size());
  return Symbol;
}

} // namespace compiler_opt
#endif
