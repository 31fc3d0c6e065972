// Arithmetic on eight floats at a time.
//
// All floating-point work has this width on every processor, in an order that depends on one
// token alone. So no result depends on the batch, on the threads or on the instruction set.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define unrolled_for(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)

typedef enum { UNSUPPORTED, AVX2, AVX512, AVX512_VNNI, NEON } Level;
extern Level level;

enum { LANES = 8, CACHE_LINE = 64 };
typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef float Four __attribute__((vector_size(2 * LANES)));
typedef uint16_t Half;

INLINE Vector all(float v) { return (Vector){v, v, v, v, v, v, v, v}; }
INLINE Vector as_floats(Integers v) { return __builtin_convertvector(v, Vector); }

#ifdef __aarch64__
#include "vectors_arm.h"
#else
#include "vectors_x86.h"
#endif

INLINE Integers load_integers(const int32_t *from) { return (Integers)load((const float *)from); }
INLINE Vector magnitude(Vector v) { return (Vector)((Integers)v & INT32_MAX); }

INLINE Vector choose(Integers mask, Vector chosen, Vector other) {
    return (Vector)((mask & (Integers)chosen) | (~mask & (Integers)other));
}

INLINE Vector keep_first(int64_t count, Vector v, float filler) {
    return choose(is_less((Vector){0, 1, 2, 3, 4, 5, 6, 7}, all(count)), v, all(filler));
}

// For where only `left` values may remain. The other lanes are 0.
INLINE Vector load_some(const float *from, int64_t left) {
    return left >= LANES ? load(from) : load_first(from, left);
}

INLINE void store_some(float *to, int64_t left, Vector v) {
    if (left >= LANES) store(to, v);
    else store_first(to, left, v);
}

INLINE float total(Vector v) {
    Four four = low(v) + high(v);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

INLINE float larger_of(float a, float b) { return a > b ? a : b; }

INLINE float largest(Vector v) {
    Four four = low(larger(v, joined(high(v), low(v))));
    return larger_of(larger_of(four[0], four[2]), larger_of(four[1], four[3]));
}

// Lane i has the total of v[i].
INLINE Four totals(const Vector v[4]) {
    Vector halves = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));
    return low(halves) + high(halves);
}

// e^x for x <= 0, as 2^n e^r with a Taylor series for the small r. NaN stays NaN.
// Below e^-60 it is 0: products with less could be subnormal, and those are slow.
INLINE Vector exponential(Vector x) {
    Integers vanishes = is_less(x, all(-60));
    x = larger(all(-60), x);
    Integers n = rounded(x * (float)M_LOG2E);
    Vector r = multiply_add(as_floats(n), all(-M_LN2), x), series = all(1.0 / 720);
    const float terms[] = {1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1};
    unrolled_for (int i = 0; i < 6; i++) series = multiply_add(series, r, all(terms[i]));
    return (Vector)(~vanishes & (Integers)(series * (Vector)((n + 127) << 23)));
}

// cap * tanh(x / cap).
INLINE Vector soft_cap(Vector x, float cap) {
    Vector fall = exponential(magnitude(x) * (-2 / cap));
    return (Vector)((Integers)((1 - fall) / (1 + fall) * cap) ^ ((Integers)x & INT32_MIN));
}

INLINE void prefetch(const void *from, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += CACHE_LINE) prefetch_line((char *)from + at);
}
