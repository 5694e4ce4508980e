#pragma once
#include <vector>

struct Item {
  int id, count;
  long price;
  long worth() const { return price * count; }
  bool scarce() const { return count < 3; }
};

template <typename T> class Shelf {
public:
  void add(const T &value) { values.push_back(value); }
  const T &at(unsigned long index) const { return values.at(index); }
  unsigned long size() const { return values.size(); }
  template <typename F> long sum(F of) const {
    long total = 0;
    for (const T &value : values)
      total += of(value);
    return total;
  }

private:
  std::vector<T> values;
};

long stock_worth(const Shelf<Item> &shelf);
long cheapest(const Shelf<Item> &shelf);
Shelf<Item> deliver(int kinds);
