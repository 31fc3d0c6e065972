// Linear: x W^T + b in int8. Each row of x is quantized by its own peak.

#include <stdlib.h>

#include "operator.h"
#include "tiles.h"

enum {
    BLOCK_ROWS = 128,  // Their bytes stay in the core's cache while all panels pass.
    QUANTIZED_TOGETHER = 16,
};

typedef struct {
    const float *x, *scales, *bias;
    const int8_t *panels;
    const int32_t *weight_sums;
    int zero;  // The byte that stands for 0: 128, or 0 for an input that is never negative.
    int64_t rows, inputs, outputs, quads;
    int32_t *bytes;
    float *steps, *y;
} Product;

// Gives the value of one level, which is NaN for a row that is not finite.
static float quantize_row(const float *x, int64_t width, int zero, uint8_t *bytes) {
    Vector peaks = all(0), faults = all(0);
    for (int64_t at = 0; at < width; at += LANES) {
        Vector v = load_some(x + at, width - at);
        peaks = larger(peaks, _mm256_andnot_ps(all(-0.0f), v));
        faults = _mm256_or_ps(faults, v - v);
    }
    float peak = largest(peaks), levels = 255 - zero, factor = peak > 1e-30f ? levels / peak : 0;
    for (int64_t at = 0; at < width; at += LANES) {
        __m256i whole = _mm256_cvtps_epi32(load_some(x + at, width - at) * factor);
        whole = _mm256_add_epi32(whole, _mm256_set1_epi32(zero));
        __m128i words =
            _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
        _mm_storeu_si64(bytes + at, _mm_packus_epi16(words, words));
    }
    return peak / levels + total(faults);
}

static void quantize(void *job, size_t task) {
    const Product *p = job;
    int64_t first = task * QUANTIZED_TOGETHER;
    for (int64_t row = first; row < least(first + QUANTIZED_TOGETHER, p->rows); row++)
        p->steps[row] = quantize_row(p->x + row * p->inputs, p->inputs, p->zero,
                                     (uint8_t *)(p->bytes + row * p->quads));
}

static void write_tile(const Product *p, int64_t first_row, int rows, int64_t column, Sums sums) {
    for (int64_t at = 0; at < least(PANEL, p->outputs - column); at += LANES) {
        int64_t left = p->outputs - column - at;
        __m256i surplus = _mm256_loadu_si256((const __m256i_u *)(p->weight_sums + column + at));
        surplus = _mm256_mullo_epi32(surplus, _mm256_set1_epi32(p->zero));
        Vector scales = load_some(p->scales + column + at, left);
        Vector bias = p->bias ? load_some(p->bias + column + at, left) : all(0);
        float *y = p->y + first_row * p->outputs + column + at;
        const float *steps = p->steps + first_row;
        for (int row = 0; row < rows; row++, y += p->outputs) {
            __m256i sum = _mm256_loadu_si256((const __m256i_u *)(sums[row] + at));
            Vector exact = _mm256_cvtepi32_ps(_mm256_sub_epi32(sum, surplus));
            store_some(y, left, multiply_add(exact, scales * steps[row], bias));
        }
    }
}

// One block of rows times one panel. Its tiles share the fetching of the next panel.
static void multiply(void *job, size_t task) {
    const Product *p = job;
    int64_t panels = parts(p->outputs, PANEL), panel = task % panels, size = p->quads * QUAD_BYTES;
    int64_t row = task / panels * BLOCK_ROWS, end = least(row + BLOCK_ROWS, p->rows);
    int64_t tiles = parts(end - row, level == AVX2 ? AVX2_ROWS : WIDE_ROWS);
    Tile tile = {.panel = p->panels + panel * size, .quads = p->quads};
    // What `write_tile` will touch is on its way while the sums are made.
    prefetch(p->scales + panel * PANEL, PANEL * sizeof(float));
    prefetch(p->weight_sums + panel * PANEL, PANEL * sizeof(int32_t));
    tile.ahead = tile.panel + size;
    tile.ahead_step = parts(QUAD_BYTES, tiles);
    for (; tiles; tiles--, tile.ahead += tile.ahead_step * p->quads) {
        _Alignas(CACHE_LINE) Sums sums;
        int rows = parts(end - row, tiles);
        tile.rows = p->bytes + row * p->quads;
        for (int i = 0; i < rows; i++)
            prefetch(p->y + (row + i) * p->outputs + panel * PANEL, PANEL * sizeof(float));
        (level == AVX2 ? avx2_tile : level == AVX512 ? avx512_tile : vnni_tile)(rows, &tile, sums);
        write_tile(p, row, rows, panel * PANEL, sums);
        row += rows;
    }
}

static Fault linear(Call *call, const Tensor *in) {
    Tensor x = in[0], panels = in[1], weight_sums = in[3], scales = in[4], bias = in[6];
    int64_t first = *(int32_t *)in[2].data;
    Product p = {
        .x = x.data,
        .scales = scales.data,
        .bias = bias.data,
        .weight_sums = weight_sums.data,
        .zero = *(int32_t *)in[5].data,
        .rows = x.shape[0],
        .inputs = x.shape[1],
        .outputs = scales.shape[0],
        .quads = parts(x.shape[1], LANES) * LANES / QUAD,
    };
    int64_t count = parts(p.outputs, PANEL);
    if (first < 0 || first + count * p.quads > panels.shape[0] || panels.shape[1] != QUAD_BYTES ||
        weight_sums.shape[0] != count * PANEL || (bias.shape && bias.shape[0] != p.outputs))
        return MISMATCH;
    if (!(p.y = output(call, 0, p.rows, p.outputs))) return NO_MEMORY;
    if (!(p.bytes = malloc(p.rows * (p.quads + 1) * QUAD + 1))) return NO_MEMORY;
    p.steps = (float *)(p.bytes + p.rows * p.quads);
    p.panels = (int8_t *)panels.data + first * QUAD_BYTES;
    in_parallel(call, quantize, parts(p.rows, QUANTIZED_TOGETHER), &p);
    in_parallel(call, multiply, parts(p.rows, BLOCK_ROWS) * count, &p);
    free(p.bytes);
    return NULL;
}

const Operator LINEAR = {
    "Linear",
    linear,
    {
        {FLOAT, 2},                    // x [rows, inputs]
        {INT8, 2},                     // The prepacked weights, zero-padded to whole panels.
        {INT32, 0},                    // The first quad of this one.
        {INT32, 1},                    // The sum of each output's weights.
        {FLOAT, 1},                    // The value of one level of them, [outputs].
        {INT32, 0},                    // The byte for 0.
        {FLOAT, 1, .optional = true},  // b
    },
    {FLOAT},
};
