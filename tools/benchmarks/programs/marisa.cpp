// Puts the words on standard input into a trie, copies it through a stream, and
// lists the words that begin with each letter, with their prefixes.
#include <iostream>
#include <marisa/iostream.h>
#include <marisa/trie.h>
#include <sstream>
#include <string>

int main() {
  marisa::Keyset keys;
  for (std::string word; std::cin >> word;)
    keys.push_back(word.c_str());
  marisa::Trie original, copy;
  original.build(keys);
  std::stringstream bytes;
  marisa::write(bytes, original);
  marisa::read(bytes, &copy);
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    marisa::Agent words, prefixes, by_id;
    words.set_query(&letter, 1);
    while (copy.predictive_search(words)) {
      prefixes.set_query(words.key().ptr(), words.key().length());
      while (copy.common_prefix_search(prefixes)) {
        by_id.set_query(prefixes.key().id());
        copy.reverse_lookup(by_id);
        std::cout.write(by_id.key().ptr(), by_id.key().length()) << ' ';
      }
      std::cout << '\n';
    }
  }
}
