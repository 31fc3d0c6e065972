// The int8 product of many rows on AVX2, with 16-bit accumulators that provably do not overflow.
//
// Widening each pair of products to 32 bits takes a second multiplication, and the multipliers
// are what limits the product. Here a lane adds up a whole block, 16 products, before it is
// widened. The additions wrap around, so the sum is right if its true value fits 16 bits. By
// Cauchy-Schwarz it does if |inputs| * |weights| does, which holds for almost every block of a
// real model. Any other block is computed again, pair by pair, so the sums are always exact.
#pragma once

#include "tiles.h"

enum {
    ACC16_ROWS = 6,
    ACC16_LEAST_ROWS = 11,     // With fewer, measuring the panel costs more than it saves.
    ACC16_MOST_BLOCKS = 1024,  // A panel's measures lie on the stack.
    VECTORS = PANEL / LANES,
};

INLINE __m256i load_bytes(const void *from) { return _mm256_loadu_si256(from); }

// For each block of a row: the squared norm of the inputs that meet in a lane, at its larger.
static void measure_row(const uint8_t *bytes, int64_t blocks, int zero, int32_t *squares) {
    for (int64_t block = 0; block < blocks; block++, bytes += BLOCK) {
        __m256i sum = {0};
        unrolled_for (int half = 0; half < 2; half++) {
            __m256i words = _mm256_cvtepu8_epi16(_mm_loadu_si128((void *)bytes + 16 * half));
            words = _mm256_sub_epi16(words, _mm256_set1_epi16(zero));
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(words, words));
        }
        __m128i four = _mm_add_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
        __v4si two = (__v4si)_mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
        squares[block] = two[0] > two[1] ? two[0] : two[1];
    }
}

// For each block of a panel: minus what the byte for 0 adds to each lane, and the largest squared
// norm of inputs that can overflow none.
static void measure_panel(const int8_t *panel, int64_t blocks, int zero,
                          Integers (*minus_offsets)[VECTORS], int32_t *max_squares) {
    for (int64_t block = 0; block < blocks; block++, panel += BLOCK_QUADS * QUAD_BYTES) {
        __m256i largest = {0};
        unrolled_for (int i = 0; i < VECTORS; i++) {
            __m256i offsets = {0}, squares = {0};
            unrolled_for (int quad = 0; quad < BLOCK_QUADS; quad++) {
                __m256i weights = load_bytes(panel + quad * QUAD_BYTES + i * sizeof weights);
                __m256i sizes = _mm256_abs_epi8(weights);
                offsets = _mm256_sub_epi16(offsets,
                                           _mm256_maddubs_epi16(_mm256_set1_epi8(zero), weights));
                squares = _mm256_adds_epu16(squares, _mm256_maddubs_epi16(sizes, sizes));
            }
            minus_offsets[block][i] = (Integers)offsets;
            largest = _mm256_max_epu16(largest, squares);
        }
        __m128i eight =
            _mm_max_epu16(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
        // The 1 is for a sum that has saturated: 16 * 64 * 64 is one more than 16 bits hold.
        int32_t square = (uint16_t)~_mm_cvtsi128_si32(_mm_minpos_epu16(~eight)) + 1;
        max_squares[block] = INT16_MAX * INT16_MAX / square;
    }
}

INLINE void add_widened(int32_t *sums, __m256i pairs) {
    __m256i wide = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    _mm256_store_si256((__m256i *)sums, _mm256_add_epi32(load_bytes(sums), wide));
}

// Adds a row's products for some quads, widened pair by pair. With `has_wrapped`, it first takes
// back what `add_block` has added for them.
static void add_exactly(const Tile *tile, int row, int64_t quad, int64_t end, bool has_wrapped,
                        Sums sums) {
    __m256i exact[VECTORS] = {0}, wrapped[VECTORS] = {0}, ones = _mm256_set1_epi16(1);
    for (; quad < end; quad++) {
        __m256i inputs = _mm256_set1_epi32(tile->rows[row * tile->quads + quad]);
        unrolled_for (int i = 0; i < VECTORS; i++) {
            __m256i weights = load_bytes(tile->panel + quad * QUAD_BYTES + i * sizeof weights);
            __m256i offsets = _mm256_maddubs_epi16(_mm256_set1_epi8(tile->zero), weights);
            __m256i pairs = _mm256_sub_epi16(_mm256_maddubs_epi16(inputs, weights), offsets);
            exact[i] = _mm256_add_epi32(exact[i], _mm256_madd_epi16(pairs, ones));
            wrapped[i] = _mm256_add_epi16(wrapped[i], pairs);
        }
    }
    unrolled_for (int i = 0; i < VECTORS; i++) {
        __m256i surplus = _mm256_madd_epi16(wrapped[i], _mm256_set1_epi16(has_wrapped));
        *(Integers *)(sums[row] + i * LANES) += (Integers)exact[i] - (Integers)surplus;
    }
}

// One block, for the two vectors of the panel from `first` on.
INLINE void add_block(int rows, const Tile *tile, int64_t block, int first, Sums sums) {
    const __m256i_u *weights =
        (const __m256i_u *)tile->panel + block * BLOCK_QUADS * VECTORS + first;
    const int32_t *inputs = tile->rows + block * BLOCK_QUADS, *end = inputs + BLOCK_QUADS;
    int64_t stride = tile->quads;
    __m256i pairs[ACC16_ROWS][2];
    unrolled_for (int row = 0; row < rows; row++)
        unrolled_for (int i = 0; i < 2; i++)
            pairs[row][i] = (__m256i)tile->minus_offsets[block][first + i];
    _Pragma("GCC unroll 1") for (; inputs < end; inputs++, weights += VECTORS) {
        __m256i left = weights[0], right = weights[1];
        unrolled_for (int row = 0; row < rows; row++) {
            __m256i x = _mm256_set1_epi32(inputs[row * stride]), product;
            // As intrinsics, GCC would spill the sums.
            __asm__(
                "vpmaddubsw %4, %2, %3; vpmaddubsw %5, %2, %2; vpaddw %3, %0, %0; vpaddw %2, %1, %1"
                : "+x"(pairs[row][0]), "+x"(pairs[row][1]), "+&x"(x), "=&x"(product)
                : "x"(left), "x"(right));
        }
    }
    unrolled_for (int row = 0; row < rows; row++)
        unrolled_for (int i = 0; i < 2; i++)
            add_widened(sums[row] + (first + i) * LANES, pairs[row][i]);
}

INLINE void acc16_rows(int rows, const Tile *given, Sums sums) {
    const Tile own = *given, *tile = &own;  // Or each store to `sums` might change it.
    int64_t quads = tile->quads, blocks = quads / BLOCK_QUADS;
    Vector zero = all(0);
    PIN(zero);  // Or this becomes a slow `rep stos`.
    unrolled_for (int at = 0; at < rows * PANEL; at += LANES) store((float *)sums + at, zero);
    for (int64_t block = 0, quad = 0; block < blocks; block++, quad += BLOCK_QUADS) {
        prefetch(tile->ahead + quad * tile->ahead_step, BLOCK_QUADS * tile->ahead_step);
        for (int first = 0; first < VECTORS; first += 2) add_block(rows, tile, block, first, sums);
    }
    for (int row = 0; row < rows; row++) {
        const int32_t *squares = tile->squares + row * blocks;
        int32_t spare = 0;
        for (int64_t block = 0; block < blocks; block++)
            spare |= tile->max_squares[block] - squares[block];
        for (int64_t block = 0; spare < 0 && block < blocks; block++)
            if (squares[block] > tile->max_squares[block])
                add_exactly(given, row, block * BLOCK_QUADS, (block + 1) * BLOCK_QUADS, true, sums);
        if (quads % BLOCK_QUADS) add_exactly(given, row, blocks * BLOCK_QUADS, quads, false, sums);
    }
}

TILE(acc16_tile, ACC16_ROWS, acc16_rows)

static bool suits_acc16(int64_t rows, int64_t blocks) {
    return level == AVX2 && rows >= ACC16_LEAST_ROWS && blocks && blocks <= ACC16_MOST_BLOCKS;
}
