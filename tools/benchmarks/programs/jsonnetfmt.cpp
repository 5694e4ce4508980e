// Formats the Jsonnet on standard input.
#include "formatter.h"
#include "parser.h"
#include <iostream>
#include <iterator>

namespace jsonnet_core = jsonnet::internal;

int main() {
  const std::string source(std::istreambuf_iterator<char>(std::cin), {});
  auto tokens = jsonnet_core::jsonnet_lex("stdin", source.c_str());
  jsonnet_core::Allocator nodes;
  auto *root = jsonnet_core::jsonnet_parse(&nodes, tokens);
  std::cout << jsonnet_core::jsonnet_fmt(root, tokens.back().fodder, {});
}
