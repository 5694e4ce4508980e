#include "shop.h"

#include <algorithm>

long stock_worth(const Shelf<Item> &shelf) {
  return shelf.sum([](const Item &item) { return item.worth(); });
}

long cheapest(const Shelf<Item> &shelf) {
  std::vector<long> prices;
  for (unsigned long i = 0; i < shelf.size(); ++i)
    if (!shelf.at(i).scarce())
      prices.push_back(shelf.at(i).price);
  std::sort(prices.begin(), prices.end());
  return prices.empty() ? 0 : prices.front();
}
