// What `vectors.h` needs of a processor, in AVX2.
#pragma once

#include <immintrin.h>

INLINE Four low(Vector v) { return _mm256_castps256_ps128(v); }
INLINE Four high(Vector v) { return _mm256_extractf128_ps(v, 1); }
INLINE Vector joined(Four low, Four high) { return _mm256_set_m128(high, low); }

INLINE Vector load(const float *from) { return _mm256_loadu_ps(from); }
INLINE void store(float *to, Vector v) { _mm256_storeu_ps(to, v); }
INLINE Vector widen(const Half *from) { return _mm256_cvtph_ps(_mm_loadu_si128((void *)from)); }
INLINE void narrow(Half *to, Vector v) { _mm_storeu_si128((void *)to, _mm256_cvtps_ph(v, 0)); }

INLINE Vector widen_bfloat(const Half *from) {
    return (Vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((void *)from)), 16);
}

INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((Integers){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE Vector load_first(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_first(float *to, int64_t count, Vector v) {
    _mm256_maskstore_ps(to, first_lanes(count), v);
}

// Each is clamped to the range from 0 to 255.
INLINE void store_bytes(uint8_t *to, Integers v) {
    __m128i words = _mm_packs_epi32((__m128i)low((Vector)v), (__m128i)high((Vector)v));
    _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}

INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
// If either is NaN, it is `b`.
INLINE Vector larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }
INLINE Integers rounded(Vector v) { return (Integers)_mm256_cvtps_epi32(v); }
INLINE Integers is_less(Vector a, Vector b) { return a < b; }
INLINE bool any(Integers mask) { return _mm256_movemask_ps((Vector)mask); }

// In each half: the sums of a's neighbouring lanes, and then of b's.
INLINE Vector add_pairs(Vector a, Vector b) {
    return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd);
}

INLINE Vector swap_lanes(Vector v) { return _mm256_permute_ps(v, 0xb1); }
INLINE Vector swap_pairs(Vector v) { return _mm256_permute_ps(v, 0x4e); }

// In assembly, since GCC drops a call to a function that does nothing but prefetch.
INLINE void prefetch_line(const void *at) { __asm__ volatile("prefetcht1 (%0)" : : "r"(at)); }

// Keeps the compiler from reordering a loop until its sums no longer fit the sixteen registers.
#define PIN(vector) __asm__ volatile("" : "+x"(vector))
