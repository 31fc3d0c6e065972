// Attention among the tokens of a long text that all see one another, as two matrix products.
//
// A head's keys and values are first packed into panels. The products then need no sums across
// lanes, which makes them twice as fast as those of `softmax.h`. A short text would not repay that.
#pragma once

#include <stdlib.h>

#include "operator.h"
#include "vectors.h"

enum { LONG_TOKENS = 192, TILE_ROWS = 6, TILE_COLUMNS = 2 * LANES, GROUP_ROWS = 4 * TILE_ROWS };

typedef struct {
    const float *queries, *keys, *values;  // Each [tokens, size], with rows that are `width` apart.
    float *mixed;                          // The same, `mixed_width` apart.
    int64_t tokens, size, width, mixed_width;
    float scale;
} LongHead;

// GROUP_ROWS rows of `a`, times a panel of [depth, TILE_COLUMNS].
static void multiply_panel(const float *a, int64_t a_width, const float *panel, int64_t depth,
                           float *product, int64_t width) {
    for (int first = 0; first < GROUP_ROWS; first += TILE_ROWS) {
        Vector sums[TILE_ROWS][2] = {0};
        for (int64_t at = 0; at < depth; at++) {
            const float *pair = panel + at * TILE_COLUMNS;
            Vector left = load(pair), right = load(pair + LANES);
            unrolled_for (int row = 0; row < TILE_ROWS; row++) {
                Vector factor = all(a[(first + row) * a_width + at]);
                sums[row][0] = multiply_add(factor, left, sums[row][0]);
                sums[row][1] = multiply_add(factor, right, sums[row][1]);
            }
        }
        unrolled_for (int row = 0; row < TILE_ROWS; row++)
            unrolled_for (int i = 0; i < 2; i++)
                store(product + (first + row) * width + i * LANES, sums[row][i]);
    }
}

// Turns a row of scores into unnormalized weights, in place. Gives their sum.
static float exponentiate(float *scores, int64_t count, int64_t padded) {
    for (int64_t at = count; at < padded; at++) scores[at] = -INFINITY;
    Vector peaks[2] = {all(-INFINITY), all(-INFINITY)}, sum = all(0);
    for (int64_t at = 0; at < padded; at += TILE_COLUMNS)
        unrolled_for (int i = 0; i < 2; i++)
            peaks[i] = larger(peaks[i], load(scores + at + i * LANES));
    float peak = largest(larger(peaks[0], peaks[1]));
    for (int64_t at = 0; at < padded; at += LANES) {
        Vector weights = exponential(load(scores + at) - peak);
        store(scores + at, weights);
        sum += weights;
    }
    return total(sum);
}

// Packs the keys by token and the values by coordinate, into panels that start as zeros.
static void pack_head(const LongHead *h, float *keys, float *values) {
    for (int64_t token = 0; token < h->tokens; token++) {
        const float *key = h->keys + token * h->width, *value = h->values + token * h->width;
        float *column = keys + token / TILE_COLUMNS * TILE_COLUMNS * h->size + token % TILE_COLUMNS;
        for (int64_t at = 0; at < h->size; at++) column[at * TILE_COLUMNS] = key[at] * h->scale;
        for (int64_t at = 0; at < h->size; at += LANES)
            store(
                values + (at / TILE_COLUMNS * h->tokens + token) * TILE_COLUMNS + at % TILE_COLUMNS,
                load(value + at));
    }
}

// False if there is no memory for it.
static bool attend_long(const LongHead *h) {
    int64_t tokens = parts(h->tokens, TILE_COLUMNS) * TILE_COLUMNS;
    int64_t size = parts(h->size, TILE_COLUMNS) * TILE_COLUMNS;
    int64_t pitch = tokens | TILE_COLUMNS;  // Rows a power of two apart would share cache sets.
    int64_t bytes = (2 * tokens * size + GROUP_ROWS * (pitch + size)) * sizeof(float);
    float *keys = aligned_alloc(CACHE_LINE, bytes), sums[GROUP_ROWS];
    if (!keys) return false;
    float *values = keys + tokens * size, *scores = values + tokens * size;
    float *rows = scores + GROUP_ROWS * pitch;  // First the queries, and then their results.
    pack_head(h, memset(keys, 0, bytes), values);
    for (int64_t first = 0; first < h->tokens; first += GROUP_ROWS) {
        int64_t count = least(GROUP_ROWS, h->tokens - first);
        for (int64_t row = 0; row < count; row++)
            memcpy(rows + row * size, h->queries + (first + row) * h->width,
                   h->size * sizeof(float));
        for (int64_t at = 0; at < tokens; at += TILE_COLUMNS)
            multiply_panel(rows, size, keys + at * h->size, h->size, scores + at, pitch);
        for (int64_t row = 0; row < GROUP_ROWS; row++)
            sums[row] = exponentiate(scores + row * pitch, h->tokens, tokens);
        for (int64_t at = 0; at < size; at += TILE_COLUMNS)
            multiply_panel(scores, pitch, values + at * h->tokens, h->tokens, rows + at, size);
        for (int64_t row = 0; row < count; row++)
            for (int64_t at = 0; at < h->size; at += LANES)
                store(h->mixed + (first + row) * h->mixed_width + at,
                      load(rows + row * size + at) / sums[row]);
    }
    free(keys);
    return true;
}
