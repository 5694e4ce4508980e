#include "shop.h"

#include <map>

static long price_of(int id) { return 100 + id * 37 % 11; }

Shelf<Item> deliver(int kinds) {
  std::map<int, int> counts;
  for (int i = 0; i < 5 * kinds; ++i)
    ++counts[i * i % kinds];
  Shelf<Item> shelf;
  for (const auto &entry : counts)
    shelf.add({entry.first, entry.second, price_of(entry.first)});
  return shelf;
}
