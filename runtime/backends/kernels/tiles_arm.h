// The inner loops of the int8 and the int4 product on ARM, with NEON's dot products.
#pragma once

#include "tiles.h"

enum { NEON_ROWS = 3, NEON_INT4_ROWS = 4, OUTPUTS = 4, VECTORS = PANEL / OUTPUTS };

INLINE int8x16_t repeated(int32_t quad) { return vreinterpretq_s8_s32(vdupq_n_s32(quad)); }

// The dot product takes signed bytes, so each input is shifted by 128.
INLINE void neon_rows(int rows, const Tile *tile, Sums sums) {
    int32x4_t sum[NEON_ROWS][VECTORS] = {0};
    for (int64_t quad = 0; quad < tile->quads; quad++) {
        int8x16_t inputs[NEON_ROWS];
        fetch_ahead(tile, quad);
        unrolled_for (int row = 0; row < rows; row++)
            inputs[row] = repeated(tile->rows[row * tile->quads + quad] ^ 0x80808080);
        unrolled_for (int i = 0; i < VECTORS; i++) {
            int8x16_t weights = vld1q_s8(tile->panel + quad * QUAD_BYTES + i * sizeof weights);
            unrolled_for (int row = 0; row < rows; row++)
                sum[row][i] = vdotq_s32(sum[row][i], weights, inputs[row]);
        }
    }
    unrolled_for (int row = 0; row < rows; row++)
        unrolled_for (int i = 0; i < VECTORS; i++) vst1q_s32(sums[row] + i * OUTPUTS, sum[row][i]);
}

// Takes a block's bytes as the int8 product has them, with 128 for 0. Only the two sums' total
// counts.
static void arrange_block(const uint8_t *bytes, InputBlock *block) {
    uint8x16_t evens_first = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    uint8x16x2_t halves = vld1q_u8_x2(bytes);
    unrolled_for (int i = 0; i < 2; i++) {
        int8x16_t values = vreinterpretq_s8_u8(vqtbl1q_u8(halves.val[i] ^ 0x80, evens_first));
        vst1q_s8((int8_t *)block->quads + i * sizeof values, values);
        block->minus_sums[i] = -vaddlvq_s8(values);
    }
}

INLINE int32x4_t four_widened(const uint8_t *bytes) {
    return (int32x4_t){bytes[0], bytes[1], bytes[2], bytes[3]};
}

INLINE void neon_int4_rows(int rows, const Tile *tile, Sums sums) {
    int64_t blocks = tile->quads / BLOCK_QUADS;
    const WeightBlock *weights = (const WeightBlock *)tile->panel;
    const InputBlock *inputs = (const InputBlock *)tile->rows;
    memset(sums, 0, rows * sizeof *sums);
    for (int64_t block = 0; block < blocks; block++, weights++, inputs++) {
        prefetch(tile->ahead + block * tile->ahead_step, tile->ahead_step);
        for (int first = 0; first < PANEL; first += OUTPUTS) {
            int8x16_t codes[BLOCK_QUADS];
            unrolled_for (int quad = 0; quad < BLOCK_QUADS; quad++) {
                uint8x16_t both = vld1q_u8(weights->codes[quad / 2][first]);
                codes[quad] = vreinterpretq_s8_u8(quad % 2 ? both >> 4 : both & 15);
            }
            int32x4_t zeros = four_widened(weights->zeros + first),
                      scales = four_widened(weights->scales + first);
            unrolled_for (int row = 0; row < rows; row++) {
                const InputBlock *own = inputs + row * blocks;
                int32x4_t sum = zeros * (own->minus_sums[0] + own->minus_sums[1]);
                unrolled_for (int quad = 0; quad < BLOCK_QUADS; quad++)
                    sum = vdotq_s32(sum, codes[quad], repeated(own->quads[quad]));
                vst1q_s32(sums[row] + first, vmlaq_s32(vld1q_s32(sums[row] + first), sum, scales));
            }
        }
    }
}

TILE(neon_tile, NEON_ROWS, neon_rows)
TILE(neon_int4_tile, NEON_INT4_ROWS, neon_int4_rows)

static const Kernel INT8_KERNELS[] = {[NEON] = {neon_tile, NEON_ROWS, .shift = 128}};
static const Kernel INT4_KERNELS[] = {[NEON] = {neon_int4_tile, NEON_INT4_ROWS}};
