// WASI's C++ library has no exceptions. As is usual there, a throw aborts.
#include <stdlib.h>

void *__cxa_allocate_exception(size_t bytes) { abort(); }

void __cxa_throw(void *exception, void *type, void *(*destroy)(void *)) {
  abort();
}
