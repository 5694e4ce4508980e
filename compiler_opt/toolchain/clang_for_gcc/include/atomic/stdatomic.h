// Clang's <stdatomic.h> defers to the C library's, which GCC never reads.
// Newlib's uses these types without including them.
#include <stddef.h>
#include <stdint.h>

#include_next <stdatomic.h>
