// Cortex-M firmware that renders Markdown as HTML, and prints it by
// semihosting.
#include <cmark-gfm.h>
#include <stddef.h>

extern char _heap_start[];
void semihost(int operation, const void *argument);

static const char page[] =
    "# Status\n\nThe *pump* is **on** &amp; `valve` is [open](/valve).\n\n"
    "1. Drain\n2. Refill\n\n> Keep it <b>dry</b>.\n";

void *_sbrk(ptrdiff_t bytes) {
  static char *end = _heap_start;
  end += bytes;
  return end - bytes;
}

int main(void) {
  const int write_string = 4;
  semihost(write_string,
           cmark_markdown_to_html(page, sizeof page - 1, CMARK_OPT_SMART));
}
