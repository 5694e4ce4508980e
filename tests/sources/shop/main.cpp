#include "shop.h"

#include <cstdio>

int main(int count, char **) {
  Shelf<Item> shelf = deliver(12 + count);
  Shelf<int> scarce;
  for (unsigned long i = 0; i < shelf.size(); ++i)
    if (shelf.at(i).scarce())
      scarce.add(shelf.at(i).id);
  shelf.add({99, 4, 7});
  std::printf("%ld %ld %ld\n", stock_worth(shelf), cheapest(shelf),
              scarce.sum([](int id) { return id; }));
}
