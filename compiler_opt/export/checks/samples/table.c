// A sample for `check`: C with many kinds of call, and no headers.
typedef __SIZE_TYPE__ size_t;

void *allocate(size_t);
void release(void *);
_Noreturn void die(const char *);
void emit(const char *, long);

struct entry {
  const char *key;
  long value;
  struct entry *next;
};
struct table {
  struct entry **slots;
  size_t size, used;
};
struct span {
  const char *start, *end;
};

static int is_digit(int c) { return c >= '0' && c <= '9'; }
static int is_space(int c) { return c == ' ' || c == '\t' || c == '\n'; }
static size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static int at_end(const struct span *s) { return s->start == s->end; }
static int peek(const struct span *s) { return at_end(s) ? -1 : *s->start; }

static void *checked(size_t bytes) {
  void *memory = allocate(bytes);
  if (!memory)
    die("out of memory");
  return memory;
}

static size_t hash(const char *key) {
  size_t sum = 5381;
  while (*key)
    sum = sum * 33 + (unsigned char)*key++;
  return sum;
}

static int same(const char *a, const char *b) {
  while (*a && *a == *b)
    ++a, ++b;
  return *a == *b;
}

static struct entry **slot(struct table *t, const char *key) {
  return &t->slots[hash(key) % t->size];
}

static void push(struct entry **head, struct entry *e) {
  e->next = *head;
  *head = e;
}

static void grow(struct table *t) {
  struct table old = *t;
  t->size = larger(8, old.size * 2);
  t->slots = checked(t->size * sizeof *t->slots);
  for (size_t i = 0; i < t->size; ++i)
    t->slots[i] = 0;
  for (size_t i = 0; i < old.size; ++i)
    for (struct entry *e = old.slots[i], *next; e; e = next) {
      next = e->next;
      push(slot(t, e->key), e);
    }
  release(old.slots);
}

struct entry *find(struct table *t, const char *key) {
  struct entry *e = t->size ? *slot(t, key) : 0;
  while (e && !same(e->key, key))
    e = e->next;
  return e;
}

void put(struct table *t, const char *key, long value) {
  struct entry *e = find(t, key);
  if (!e) {
    if (t->used++ >= t->size)
      grow(t);
    e = checked(sizeof *e);
    e->key = key;
    push(slot(t, key), e);
  }
  e->value = value;
}

static void each(struct table *t, void (*visit)(struct entry *)) {
  for (size_t i = 0; i < t->size; ++i)
    for (struct entry *e = t->slots[i]; e; e = e->next)
      visit(e);
}

static void show(struct entry *e) { emit(e->key, e->value); }
static void reset(struct entry *e) { e->value = 0; }
void show_all(struct table *t) { each(t, show); }
void reset_all(struct table *t) { each(t, reset); }

static void skip(struct span *s) {
  while (is_space(peek(s)))
    ++s->start;
}

static long apply(int op, long a, long b) {
  switch (op) {
  case '+':
    return a + b;
  case '-':
    return a - b;
  case '*':
    return a * b;
  case '&':
    return a & b;
  case '%':
  case '/':
    if (!b)
      die("division by zero");
    return op == '/' ? a / b : a % b;
  default:
    die("unknown operator");
  }
}

static long number(struct span *s) {
  long value = 0;
  for (; is_digit(peek(s)); ++s->start)
    value = apply('+', apply('*', value, 10), peek(s) - '0');
  return value;
}

long evaluate(struct span *s) {
  skip(s);
  if (at_end(s) || is_digit(peek(s)))
    return number(s);
  int op = *s->start++;
  long first = evaluate(s);
  return apply(op, first, evaluate(s));
}

void define(struct table *t, const char *key, const char *text, size_t length) {
  struct span s = {text, text + length};
  put(t, key, evaluate(&s));
  skip(&s);
  put(t, "unread", at_end(&s) ? 0 : s.end - s.start);
}
