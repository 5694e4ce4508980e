static const char *at;

static int is_digit(char c) { return c >= '0' && c <= '9'; }
static void skip(void) {
  while (*at == ' ')
    ++at;
}
static int accept(char c) {
  skip();
  return *at == c ? ++at, 1 : 0;
}
static long sum(void);
static long atom(void) {
  long value = 0;
  if (accept('(')) {
    value = sum();
    accept(')');
  }
  while (is_digit(*at))
    value = value * 10 + *at++ - '0';
  return value;
}
static long product(void) {
  long value = atom();
  while (accept('*'))
    value *= atom();
  return value;
}
static long sum(void) {
  long value = product();
  for (;;)
    if (accept('+'))
      value += product();
    else if (accept('-'))
      value -= product();
    else
      return value;
}

long calculate(const char *text) {
  at = text;
  return sum();
}
