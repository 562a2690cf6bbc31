// Arithmetic in which a card differs from C, or which would be slow to compile at every use.
#include <immintrin.h>
#include <math.h>

#include "runtime.h"

#define AS_F32(bits) BIT_CAST(u32, f32, bits)
#define AS_U32(value) BIT_CAST(f32, u32, value)

enum { CANONICAL_NAN = 0x7fffffff };

// The processor's own NaN is negative, which would sort differently by its bits.
f32 canonical(f32 value) { return value != value ? AS_F32(CANONICAL_NAN) : value; }

static inline u32 flush_bits(u32 bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }

f32 flush(f32 value) { return AS_F32(flush_bits(AS_U32(value))); }

static inline f32 ftz_operand(u32 bits) { return AS_F32(flush_bits(bits)); }

static inline u32 ftz_result(f32 value) {
  return value != value ? CANONICAL_NAN : flush_bits(AS_U32(value));
}

u32 add_ftz(u32 a, u32 b) {
  // A subnormal is too small to change a sum of this size, so there is nothing to flush.
  const f32 sum = AS_F32(a) + AS_F32(b);
  if (__builtin_expect(fabsf(sum) >= 0x1p-99f, true)) return AS_U32(sum);
  return ftz_result(ftz_operand(a) + ftz_operand(b));
}

u32 sub_ftz(u32 a, u32 b) { return add_ftz(a, b ^ 0x80000000); }

u32 mul_ftz(u32 a, u32 b) { return ftz_result(ftz_operand(a) * ftz_operand(b)); }

u32 fma_ftz(u32 a, u32 b, u32 c) {
  return ftz_result(fmaf(ftz_operand(a), ftz_operand(b), ftz_operand(c)));
}

// A NaN loses to any number, and -0 is less than +0.
f64 float_min(f64 a, f64 b) {
  if (a == b) return signbit(a) ? a : b;
  return a < b || b != b ? a : b;
}

f64 float_max(f64 a, f64 b) {
  if (a == b) return signbit(a) ? b : a;
  return a > b || b != b ? a : b;
}

// The values are volatile so that the arithmetic stays between the two changes of mode.
#define DEFINE_ROUNDED(name, Type, fused, root)                               \
  Type name(Rounding rounding, Operation operation, Type a, Type b, Type c) { \
    const volatile Type first = a;                                            \
    volatile Type result;                                                     \
    const u32 usual_mode = _mm_getcsr();                                      \
    _mm_setcsr(usual_mode | rounding << 13);                                  \
    switch (operation) {                                                      \
      case ADD: result = first + b; break;                                    \
      case SUB: result = first - b; break;                                    \
      case MUL: result = first * b; break;                                    \
      case DIV: result = first / b; break;                                    \
      case FMA: result = fused(first, b, c); break;                           \
      default: result = root(first);                                          \
    }                                                                         \
    _mm_setcsr(usual_mode);                                                   \
    return result;                                                            \
  }

DEFINE_ROUNDED(rounded_f32, f32, fmaf, sqrtf)
DEFINE_ROUNDED(rounded_f64, f64, fma, sqrt)

// Which way to step from the nearest float: -1, 0 or 1. A long double holds any source exactly.
static int correction(Rounding rounding, long double exact, long double nearest) {
  if (rounding == TO_ZERO) rounding = exact < 0 ? UP : DOWN;
  if (rounding == UP && nearest < exact) return 1;
  if (rounding == DOWN && nearest > exact) return -1;
  return 0;
}

f32 convert_f32(Rounding rounding, long double value) {
  const int step = correction(rounding, value, (f32)value);
  return step ? nextafterf(value, step * INFINITY) : (f32)value;
}

f64 convert_f64(Rounding rounding, long double value) {
  const int step = correction(rounding, value, (f64)value);
  return step ? nextafter(value, step * INFINITY) : (f64)value;
}

s64 saturate_signed(f64 value, int n_bits) {
  const u64 limit = 1ul << (n_bits - 1);
  if (value != value) return n_bits == 64 ? limit : 0;
  if (value >= (f64)limit) return limit - 1;
  if (value <= -(f64)limit) return -limit;
  return value;
}

u64 saturate_unsigned(f64 value, int n_bits) {
  const u64 half = 1ul << (n_bits - 1);
  if (value != value) return n_bits == 64 ? half : 0;
  if (value >= 2.0 * half) return half + (half - 1);
  return value > 0 ? (u64)value : 0;
}

u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  const u64 bytes = (u64)high << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; i++) {
    const u32 selector = selectors >> 4 * i;
    const s8 byte = bytes >> 8 * (selector & 7);
    const u8 chosen = selector & 8 ? byte >> 7 : byte;
    result |= (u32)chosen << 8 * i;
  }
  return result;
}

u32 dot_bytes(u32 a, int a_is_signed, u32 b, int b_is_signed) {
  u32 sum = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const int left = a_is_signed ? (s8)(a >> shift) : (u8)(a >> shift);
    const int right = b_is_signed ? (s8)(b >> shift) : (u8)(b >> shift);
    sum += left * right;
  }
  return sum;
}

static u64 low_bits(u32 length) { return length < 64 ? (1ul << length) - 1 : ~0ul; }

u64 extract_bits(u64 value, u32 start, u32 length, int n_bits, int is_signed) {
  start &= 255;
  length &= 255;
  if (!length) return 0;
  const u32 end = start + length < (u32)n_bits ? start + length : (u32)n_bits;
  const u64 filling = is_signed && value >> (end - 1) & 1 ? ~0ul : 0;
  if (start >= end) return filling;
  const u64 mask = low_bits(end - start);
  return (value >> start & mask) | (filling & ~mask);
}

u64 insert_bits(u64 field, u64 value, u32 start, u32 length) {
  start &= 255;
  if (start >= 64) return value;
  const u64 mask = low_bits(length & 255) << start;
  return (value & ~mask) | (field << start & mask);
}

u64 reverse_bits(u64 value, int n_bits) {
  value = __builtin_bswap64(value);
  value = (value >> 4 & 0x0f0f0f0f0f0f0f0f) | (value & 0x0f0f0f0f0f0f0f0f) << 4;
  value = (value >> 2 & 0x3333333333333333) | (value & 0x3333333333333333) << 2;
  value = (value >> 1 & 0x5555555555555555) | (value & 0x5555555555555555) << 1;
  return value >> (64 - n_bits);
}
