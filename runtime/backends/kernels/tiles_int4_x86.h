// The inner loops of the int4 product on x86-64. A block's products fit 16 bits.
#pragma once

#include "tiles_x86.h"

enum { AVX2_INT4_ROWS = 4 };

// Takes a block's bytes as the int8 product has them, with 128 for 0.
static void arrange_block(const uint8_t *bytes, InputBlock *block) {
    __m256i evens_first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15));
    __m256i values = _mm256_loadu_si256((const __m256i_u *)bytes) ^ _mm256_set1_epi8(-128);
    values = _mm256_shuffle_epi8(values, evens_first);
    _mm256_storeu_si256((__m256i_u *)block->quads, values);
    __v16hi pairs = (__v16hi)_mm256_maddubs_epi16(_mm256_set1_epi8(1), values);
    block->minus_sums[0] = block->minus_sums[1] = 0;
    unrolled_for (int i = 0; i < BLOCK / 2; i++) block->minus_sums[i % 2] -= pairs[i];
}

INLINE __m256i avx2_widened(const uint8_t *bytes) {
    return _mm256_cvtepu8_epi32(_mm_loadu_si64(bytes));
}

WIDE INLINE __m512i wide_widened(const uint8_t *bytes) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i_u *)bytes));
}

// Defines `name_int4_rows` for vectors of `bits`.
// The empty assembly keeps the compiler from reordering the sums out of the registers.
#define INT4_ROWS(name, target, bits)                                                         \
    target INLINE void name##_int4_rows(int rows, const Tile *tile, Sums sums) {              \
        typedef __m##bits##i Lanes;                                                           \
        enum { OUTPUTS = bits / 32 };                                                         \
        int64_t blocks = tile->quads / BLOCK_QUADS;                                           \
        const WeightBlock *weights = (const WeightBlock *)tile->panel;                        \
        const InputBlock *inputs = (const InputBlock *)tile->rows;                            \
        memset(sums, 0, rows * sizeof *sums);                                                 \
        for (int64_t block = 0; block < blocks; block++, weights++, inputs++) {               \
            prefetch(tile->ahead + block * tile->ahead_step, tile->ahead_step);               \
            for (int first = 0; first < PANEL; first += 2 * OUTPUTS) {                        \
                Lanes pairs[MAX_TILE_ROWS][2], codes[2];                                      \
                unrolled_for (int i = 0; i < 2; i++) {                                        \
                    Lanes zeros = name##_widened(weights->zeros + first + i * OUTPUTS);       \
                    zeros |= _mm##bits##_slli_epi32(zeros, 16);                               \
                    unrolled_for (int row = 0; row < rows; row++) {                           \
                        int32_t both;                                                         \
                        memcpy(&both, inputs[row * blocks].minus_sums, sizeof both);          \
                        pairs[row][i] =                                                       \
                            _mm##bits##_mullo_epi16(zeros, _mm##bits##_set1_epi32(both));     \
                    }                                                                         \
                }                                                                             \
                unrolled_for (int quad = 0; quad < BLOCK_QUADS; quad++) {                     \
                    unrolled_for (int i = 0; i < 2; i++) {                                    \
                        codes[i] =                                                            \
                            *(__m##bits##i_u *)weights->codes[quad / 2][first + i * OUTPUTS]; \
                        if (quad % 2) codes[i] = _mm##bits##_srli_epi16(codes[i], 4);         \
                        codes[i] &= _mm##bits##_set1_epi8(15);                                \
                    }                                                                         \
                    unrolled_for (int row = 0; row < rows; row++) {                           \
                        Lanes x = _mm##bits##_set1_epi32(inputs[row * blocks].quads[quad]);   \
                        unrolled_for (int i = 0; i < 2; i++) {                                \
                            Lanes products = _mm##bits##_maddubs_epi16(codes[i], x);          \
                            pairs[row][i] = _mm##bits##_add_epi16(pairs[row][i], products);   \
                            __asm__("" : "+v"(pairs[row][i]));                                \
                        }                                                                     \
                    }                                                                         \
                }                                                                             \
                unrolled_for (int i = 0; i < 2; i++) {                                        \
                    Lanes scales = name##_widened(weights->scales + first + i * OUTPUTS);     \
                    scales |= _mm##bits##_slli_epi32(scales, 16);                             \
                    unrolled_for (int row = 0; row < rows; row++) {                           \
                        Lanes *sum = (Lanes *)(sums[row] + first) + i;                        \
                        *sum = _mm##bits##_add_epi32(                                         \
                            *sum, _mm##bits##_madd_epi16(pairs[row][i], scales));             \
                    }                                                                         \
                }                                                                             \
            }                                                                                 \
        }                                                                                     \
    }

INT4_ROWS(avx2, , 256)
INT4_ROWS(wide, WIDE, 512)

TILE(avx2_int4_tile, AVX2_INT4_ROWS, avx2_int4_rows)
WIDE TILE(wide_int4_tile, MAX_TILE_ROWS, wide_int4_rows)

    static const Kernel INT4_KERNELS[] = {
        [AVX2] = {avx2_int4_tile, AVX2_INT4_ROWS},
        [AVX512] = {wide_int4_tile, MAX_TILE_ROWS},
        [AVX512_VNNI] = {wide_int4_tile, MAX_TILE_ROWS},
};
