// Without a C library, clang's <stdint.h> makes the fast types as narrow as the
// least ones. GCC's own header needs nothing but predefined macros.
#include COMPILER_OPT_GCC_STDINT
