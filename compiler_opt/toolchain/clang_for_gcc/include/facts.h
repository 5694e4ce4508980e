// What two compilers must agree on. Each fact becomes a line of their assembly.
#if defined __has_include
#if __has_include(<stdint.h>)
#include <stdint.h>
#define HAS_STDINT
#endif
#endif

#define VALUE(x) __asm__ volatile(".ascii \"fact " #x " is %0\"" ::"i"((int)(x)))
#define TYPE(t)                                                                \
  VALUE(sizeof(t));                                                            \
  VALUE(__alignof__(t))
#define TEXT(x) #x
// A macro that is not defined stands for its own name.
#define MACRO(x) __asm__ volatile(".ascii \"fact " #x " is " TEXT(x) "\"")
#define FLAG(x) __asm__ volatile(".ascii \"flag " #x " is " TEXT(x) "\"")

enum small { SMALL };
struct one_char { char a; };
struct padded { char a; long long b; char c; double d; };
struct bit_fields { char a : 3; int b : 7; short c : 12; int : 0; char d; };
struct plain_bits { int a : 2; };

void facts(void) {
  static const struct plain_bits ones = {-1};
  TYPE(short); TYPE(int); TYPE(long); TYPE(long long); TYPE(void *);
  TYPE(float); TYPE(double); TYPE(long double);
  TYPE(__SIZE_TYPE__); TYPE(__WCHAR_TYPE__); TYPE(enum small);
  TYPE(struct one_char); TYPE(struct padded); TYPE(struct bit_fields);
  VALUE(sizeof(1.0));
  VALUE((char)-1 < 0);
  VALUE((__WCHAR_TYPE__)-1 < 0);
  VALUE((enum small)-1 < 0);
  VALUE(ones.a < 0);
#ifdef HAS_STDINT
  TYPE(int_fast8_t); TYPE(int_fast16_t); TYPE(int_fast32_t); TYPE(intmax_t);
  TYPE(int_least8_t); TYPE(int_least16_t); TYPE(int_least32_t);
#endif
  MACRO(__BYTE_ORDER__); MACRO(__LDBL_MANT_DIG__); MACRO(__STDC_HOSTED__);
  MACRO(__FINITE_MATH_ONLY__); MACRO(__ARM_ARCH);
  MACRO(__riscv_xlen); MACRO(__riscv_flen);
  FLAG(__FAST_MATH__); FLAG(__STRICT_ANSI__); FLAG(__EXCEPTIONS);
  FLAG(__GXX_RTTI); FLAG(__PIC__); FLAG(__CET__);
  FLAG(__SSP__); FLAG(__SSP_STRONG__); FLAG(__SSP_ALL__);
  FLAG(__thumb__); FLAG(__SOFTFP__); FLAG(__ARM_PCS_VFP); FLAG(__ARM_FEATURE_UNALIGNED);
  FLAG(__riscv_compressed); FLAG(__riscv_mul); FLAG(__riscv_atomic);
  FLAG(__riscv_float_abi_soft); FLAG(__riscv_float_abi_double);
  FLAG(__SSE__); FLAG(__SSE2__); FLAG(__AVX__); FLAG(__AVX2__);
#ifdef __ARM_FP
  VALUE(__ARM_FP & 12); // less the bit for half precision, which GCC leaves out
#endif
#ifndef __cplusplus
  FLAG(__GNUC_GNU_INLINE__);
#endif
}
