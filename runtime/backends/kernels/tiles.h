// The operands of the quantized products' inner loops: a few rows of bytes, and a panel of weights.
// All sums are exact integers, so every kernel gives the same ones.
#pragma once

#include "vectors.h"

// In int8, a panel is [inputs / QUAD, PANEL outputs, QUAD], so it is read straight through.
enum { PANEL = 32, QUAD = 4, QUAD_BYTES = PANEL * QUAD, MAX_TILE_ROWS = 8 };

// In int4, a weight is `scale * (code - zero)`, with a whole scale and zero point for each output
// and each block of inputs. A code's byte has an even input below, and the next one above.
enum { BLOCK = 32, BLOCK_QUADS = BLOCK / QUAD };
typedef struct {
    uint8_t codes[BLOCK_QUADS / 2][PANEL][QUAD], scales[PANEL], zeros[PANEL];
} WeightBlock;

// A row for int4 is a series of these, in signed bytes. Of each eight, the even ones come first.
typedef struct {
    int32_t quads[BLOCK_QUADS];
    int16_t minus_sums[2];  // Of the first two bytes of each quad, and of the last two.
} InputBlock;

typedef struct {
    const int32_t *rows;  // In int8, [rows, quads]: four unsigned bytes each.
    const int8_t *panel;
    int64_t quads;
    // Weights that are needed soon. Fetching a few for each quad hides the wait for memory.
    const int8_t *ahead;
    int64_t ahead_step;
    // For `tiles_acc16.h` alone.
    int zero;
    const int32_t *squares, *max_squares;  // [rows, blocks] and [blocks].
    Integers (*minus_offsets)[PANEL / LANES];
} Tile;

typedef int32_t Sums[MAX_TILE_ROWS][PANEL];

typedef struct {
    void (*run)(int rows, const Tile *tile, Sums sums);
    int rows;
    int shift;  // What it takes off each input's byte.
} Kernel;

// Defines `name`, which calls `body` with a constant number of rows: all sums then fit registers.
#define TILE(name, most_rows, body, ...)                               \
    static void name(int rows, const Tile *tile, Sums sums) {          \
        unrolled_for (int count = 1; count <= most_rows; count++)      \
            if (rows == count) body(count, tile, sums, ##__VA_ARGS__); \
    }

INLINE void fetch_ahead(const Tile *tile, int64_t quad) {
    __builtin_prefetch(tile->ahead + quad * tile->ahead_step);
    __builtin_prefetch(tile->ahead + quad * tile->ahead_step + tile->ahead_step / 2);
}
