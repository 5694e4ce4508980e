// A sample for `check`: templates, destructors and exceptions, and no headers.
using Size = __SIZE_TYPE__;
inline void *operator new(Size, void *place) noexcept { return place; }
void emit(const char *, long);

template <typename T> T &&move(T &value) { return static_cast<T &&>(value); }

template <typename T> void swap(T &a, T &b) {
  T kept = move(a);
  a = move(b);
  b = move(kept);
}

struct OutOfRange {
  Size index;
};

template <typename T> class Owner {
public:
  explicit Owner(T *object = nullptr) : object(object) {}
  Owner(Owner &&other) noexcept : object(other.take()) {}
  ~Owner() { delete object; }
  Owner &operator=(Owner &&other) noexcept {
    swap(object, other.object);
    return *this;
  }
  T *operator->() const { return object; }
  T *take() {
    T *taken = object;
    object = nullptr;
    return taken;
  }

private:
  T *object;
};

template <typename T> class List {
public:
  List() = default;
  List(List &&other) noexcept { exchange(other); }
  ~List() {
    for (T &item : *this)
      item.~T();
    operator delete(items);
  }
  List &operator=(List &&other) noexcept {
    exchange(other);
    return *this;
  }
  T *begin() { return items; }
  T *end() { return items + used; }
  Size size() const { return used; }
  T &at(Size index) {
    if (index >= size())
      throw OutOfRange{index};
    return items[index];
  }
  void add(T item) {
    if (used == room)
      reserve(room ? 2 * room : 4);
    new (end()) T(move(item));
    ++used;
  }

private:
  void exchange(List &other) {
    swap(items, other.items);
    swap(used, other.used);
    swap(room, other.room);
  }
  void reserve(Size wanted) {
    List next;
    next.items = static_cast<T *>(operator new(wanted * sizeof(T)));
    next.room = wanted;
    for (T &item : *this)
      new (next.items + next.used++) T(move(item));
    exchange(next);
  }
  T *items = nullptr;
  Size used = 0, room = 0;
};

template <typename T, typename Less> void sort(List<T> &list, Less less) {
  for (Size i = 1; i < list.size(); ++i)
    for (Size j = i; j && less(list.at(j), list.at(j - 1)); --j)
      swap(list.at(j), list.at(j - 1));
}

template <typename T, typename Value> long sum(List<T> &list, Value value) {
  long total = 0;
  for (T &item : list)
    total += value(item);
  return total;
}

struct Shape {
  virtual ~Shape() = default;
  virtual long area() const = 0;
};

struct Box final : Shape {
  Box(long width, long height) : width(width), height(height) {}
  long area() const override { return width * height; }
  long width, height;
};

struct Disc final : Shape {
  explicit Disc(long radius) : radius(radius) {}
  ~Disc() override { emit("disc", radius); }
  long area() const override { return radius * radius * 22 / 7; }
  long radius;
};

template <typename T, typename... Arguments>
Owner<Shape> make(Arguments... arguments) {
  return Owner<Shape>(new T(arguments...));
}

long largest_area(long count) {
  List<Owner<Shape>> shapes;
  for (long i = 0; i < count; ++i)
    shapes.add(i % 3 ? make<Box>(i, i + 1) : make<Disc>(i));
  sort(shapes, [](auto &a, auto &b) { return a->area() > b->area(); });
  emit("total", sum(shapes, [](auto &shape) { return shape->area(); }));
  try {
    return shapes.at(0)->area();
  } catch (const OutOfRange &error) {
    emit("empty", error.index);
    return 0;
  }
}

long middle_row(const int *cells, Size rows, Size columns) {
  List<List<int>> grid;
  for (Size row = 0; row < rows; ++row) {
    grid.add({});
    for (Size column = 0; column < columns; ++column)
      grid.at(row).add(*cells++);
    sort(grid.at(row), [](int a, int b) { return a < b; });
  }
  sort(grid, [](auto &a, auto &b) { return a.at(0) < b.at(0); });
  return sum(grid.at(rows / 2), [](int cell) { return cell; });
}
