// The inner loops of the int8 product on x86-64.
#pragma once

#include "tiles.h"

enum { AVX2_ROWS = 3 };

#define WIDE __attribute__((target("avx512f,avx512bw")))
#define VNNI __attribute__((target("avx512f,avx512bw,avx512vnni")))

// Adds four products of an input and a weight to each sum.
typedef __m512i AddQuads(__m512i sums, __m512i inputs, __m512i weights);

VNNI static inline __m512i add_at_once(__m512i sums, __m512i inputs, __m512i weights) {
    return _mm512_dpbusd_epi32(sums, inputs, weights);
}

// Pairs of products are added in 16 bits, which is why weights stay within 64.
WIDE static inline __m512i add_by_pairs(__m512i sums, __m512i inputs, __m512i weights) {
    __m512i pairs = _mm512_maddubs_epi16(inputs, weights);
    return _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
}

WIDE INLINE void wide_rows(int rows, const Tile *tile, Sums sums, AddQuads *add) {
    __m512i left[MAX_TILE_ROWS] = {0}, right[MAX_TILE_ROWS] = {0};
    for (int64_t quad = 0; quad < tile->quads; quad++) {
        const __m512i_u *weights = (const __m512i_u *)(tile->panel + quad * QUAD_BYTES);
        fetch_ahead(tile, quad);
        unrolled_for (int row = 0; row < rows; row++) {
            __m512i inputs = _mm512_set1_epi32(tile->rows[row * tile->quads + quad]);
            left[row] = add(left[row], inputs, weights[0]);
            right[row] = add(right[row], inputs, weights[1]);
        }
    }
    unrolled_for (int row = 0; row < rows; row++) {
        _mm512_storeu_si512(sums[row], left[row]);
        _mm512_storeu_si512(sums[row] + PANEL / 2, right[row]);
    }
}

INLINE void avx2_rows(int rows, const Tile *tile, Sums sums) {
    __m256i sum[AVX2_ROWS][PANEL / LANES] = {0}, ones = _mm256_set1_epi16(1);
    for (int64_t quad = 0; quad < tile->quads; quad++) {
        const __m256i_u *weights = (const __m256i_u *)(tile->panel + quad * QUAD_BYTES);
        fetch_ahead(tile, quad);
        unrolled_for (int row = 0; row < rows; row++) {
            __m256i inputs = _mm256_set1_epi32(tile->rows[row * tile->quads + quad]);
            unrolled_for (int i = 0; i < PANEL / LANES; i++) {
                __m256i pairs = _mm256_maddubs_epi16(inputs, weights[i]);
                sum[row][i] = _mm256_add_epi32(sum[row][i], _mm256_madd_epi16(pairs, ones));
            }
        }
    }
    unrolled_for (int row = 0; row < rows; row++)
        unrolled_for (int i = 0; i < PANEL / LANES; i++)
            _mm256_storeu_si256((__m256i_u *)sums[row] + i, sum[row][i]);
}

VNNI TILE(vnni_tile, MAX_TILE_ROWS, wide_rows, add_at_once)
WIDE TILE(avx512_tile, MAX_TILE_ROWS, wide_rows, add_by_pairs) TILE(avx2_tile, AVX2_ROWS, avx2_rows)

    static const Kernel INT8_KERNELS[] = {
        [AVX2] = {avx2_tile, AVX2_ROWS},
        [AVX512] = {avx512_tile, MAX_TILE_ROWS},
        [AVX512_VNNI] = {vnni_tile, MAX_TILE_ROWS},
};
