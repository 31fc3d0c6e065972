// Arithmetic on eight floats at a time.
//
// All floating-point work has this width on every processor, in an order that depends on one
// token alone. So no result depends on the batch, on the threads or on the level.
#pragma once

#include <immintrin.h>
#include <math.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define unrolled_for(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)

typedef enum { UNSUPPORTED, AVX2, AVX512, AVX512_VNNI } Level;
extern Level level;

enum { LANES = 8, CACHE_LINE = 64 };
typedef __m256 Vector;
typedef uint16_t Half;

INLINE Vector all(float value) { return _mm256_set1_ps(value); }
INLINE Vector load(const float *from) { return _mm256_loadu_ps(from); }
INLINE Vector widen(const Half *from) { return _mm256_cvtph_ps(_mm_loadu_si128((void *)from)); }
INLINE void narrow(Half *to, Vector v) { _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, 0)); }
INLINE void store(float *to, Vector v) { _mm256_storeu_ps(to, v); }
INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vector larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }

INLINE __m256i first_lanes(int64_t count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE Vector keep_first(int64_t count, Vector v, float filler) {
    return _mm256_blendv_ps(all(filler), v, _mm256_castsi256_ps(first_lanes(count)));
}

// For where only `left` values may remain. The other lanes are 0.
INLINE Vector load_some(const float *from, int64_t left) {
    return left >= LANES ? load(from) : _mm256_maskload_ps(from, first_lanes(left));
}

INLINE void store_some(float *to, int64_t left, Vector v) {
    if (left >= LANES) store(to, v);
    else _mm256_maskstore_ps(to, first_lanes(left), v);
}

INLINE float total(Vector v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float largest(Vector v) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

INLINE Vector add_pairs(Vector a, Vector b) {
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
}

// Lane i has the total of v[i].
INLINE Vector totals(const Vector v[LANES]) {
    Vector low = add_pairs(add_pairs(v[0], v[1]), add_pairs(v[2], v[3]));
    Vector high = add_pairs(add_pairs(v[4], v[5]), add_pairs(v[6], v[7]));
    return _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
}

// e^x for x <= 0, as 2^n e^r with a Taylor series for the small r. NaN stays NaN.
// Below e^-60 it is 0: products with less could be subnormal, and those are slow.
INLINE Vector exponential(Vector x) {
    Vector counts = _mm256_cmp_ps(x, all(-60), _CMP_NLT_UQ);
    x = larger(all(-60), x);
    Vector n = _mm256_round_ps(x * (float)M_LOG2E, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    Vector r = multiply_add(n, all(-M_LN2), x), series = all(1.0 / 720);
    const float terms[] = {1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1};
    unrolled_for (int i = 0; i < 6; i++) series = multiply_add(series, r, all(terms[i]));
    __m256i power = _mm256_slli_epi32(_mm256_cvtps_epi32(n + 127), 23);
    return _mm256_and_ps(counts, series * _mm256_castsi256_ps(power));
}

// cap * tanh(x / cap).
INLINE Vector soft_cap(Vector x, float cap) {
    Vector sign = _mm256_and_ps(x, all(-0.0f));
    Vector fall = exponential(_mm256_xor_ps(x, sign) * (-2 / cap));
    return _mm256_xor_ps((1 - fall) / (1 + fall) * cap, sign);
}

// In assembly, since GCC drops a call to a function that does nothing but prefetch.
INLINE void prefetch(const void *from, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += CACHE_LINE)
        __asm__ volatile("prefetcht1 (%0)" : : "r"((char *)from + at));
}
