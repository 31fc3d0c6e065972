// Linear and LinearInt4: x W^T + b, with weights in int8 or int4. Each row of x is quantized to
// int8 by its own peak. In a mixture of experts, each group of rows has a matrix of its own.

#include <stdlib.h>

#include "operator.h"
#include "tiles_int4.h"

enum {
    BLOCK_ROWS = 128,  // Their bytes stay in the core's cache while all panels pass.
    QUANTIZED_TOGETHER = 16,
};

// Rows that are multiplied by one matrix.
typedef struct {
    int64_t first, end, matrix;
} Rows;

typedef struct {
    const float *x, *scales, *bias;
    const int8_t *panels;
    const int32_t *weight_sums;  // Null in int4.
    int zero;  // The byte that stands for 0: 128, or 0 for an input that is never negative.
    int64_t rows, inputs, outputs, quads, panel_bytes, row_bytes;
    uint8_t *bytes;
    float *steps, *y;
    Rows *blocks;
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

// The bytes are made at the row's end, and spread out from its start.
static float quantize_blocks(const Product *p, const float *x, uint8_t *row) {
    uint8_t *end = row + p->row_bytes, *bytes = end - p->quads * QUAD;
    memset(end - BLOCK, p->zero, BLOCK);
    float step = quantize_row(x, p->inputs, p->zero, bytes);
    for (InputBlock *block = (InputBlock *)row; bytes < end; bytes += BLOCK)
        arrange_block(bytes, block++);
    return step;
}

static void quantize(void *job, size_t task) {
    const Product *p = job;
    int64_t first = task * QUANTIZED_TOGETHER;
    for (int64_t row = first; row < least(first + QUANTIZED_TOGETHER, p->rows); row++) {
        const float *x = p->x + row * p->inputs;
        uint8_t *bytes = p->bytes + row * p->row_bytes;
        p->steps[row] = p->weight_sums ? quantize_row(x, p->inputs, p->zero, bytes)
                                       : quantize_blocks(p, x, bytes);
    }
}

// `scales` and `weight_sums` start at the panel's first output, which is `column`.
static void write_tile(const Product *p, int64_t first_row, int rows, int64_t column,
                       const float *scales, const int32_t *weight_sums, Sums sums) {
    for (int64_t at = 0; at < least(PANEL, p->outputs - column); at += LANES) {
        int64_t left = p->outputs - column - at;
        __m256i surplus = weight_sums ? *(const __m256i_u *)(weight_sums + at) : (__m256i){0};
        surplus = _mm256_mullo_epi32(surplus, _mm256_set1_epi32(p->zero));
        Vector scale = load_some(scales + at, left);
        Vector bias = p->bias ? load_some(p->bias + column + at, left) : all(0);
        float *y = p->y + first_row * p->outputs + column + at;
        const float *steps = p->steps + first_row;
        for (int row = 0; row < rows; row++, y += p->outputs) {
            __m256i sum = _mm256_loadu_si256((const __m256i_u *)(sums[row] + at));
            Vector exact = _mm256_cvtepi32_ps(_mm256_sub_epi32(sum, surplus));
            store_some(y, left, multiply_add(exact, scale * steps[row], bias));
        }
    }
}

typedef struct {
    void (*run)(int rows, const Tile *tile, Sums sums);
    int rows;
} Kernel;

static const Kernel INT8_KERNELS[] = {
    [AVX2] = {avx2_tile, AVX2_ROWS},
    [AVX512] = {avx512_tile, WIDE_ROWS},
    [AVX512_VNNI] = {vnni_tile, WIDE_ROWS},
};
static const Kernel INT4_KERNELS[] = {
    [AVX2] = {avx2_int4_tile, AVX2_INT4_ROWS},
    [AVX512] = {wide_int4_tile, WIDE_ROWS},
    [AVX512_VNNI] = {wide_int4_tile, WIDE_ROWS},
};

// One block of rows times one panel. Its tiles share the fetching of the next panel.
static void multiply(void *job, size_t task) {
    const Product *p = job;
    int64_t panels = parts(p->outputs, PANEL), column = task % panels * PANEL;
    Rows block = p->blocks[task / panels];
    Kernel kernel = (p->weight_sums ? INT8_KERNELS : INT4_KERNELS)[level];
    int64_t panel = block.matrix * panels + task % panels, row = block.first;
    int64_t tiles = parts(block.end - row, kernel.rows);
    int64_t turns = p->weight_sums ? p->quads : p->quads / BLOCK_QUADS;  // Of the kernel's loop.
    const float *scales = p->scales + block.matrix * p->outputs + column;
    const int32_t *weight_sums = p->weight_sums ? p->weight_sums + panel * PANEL : NULL;
    // What `write_tile` will touch is on its way while the sums are made.
    prefetch(scales, PANEL * sizeof(float));
    if (weight_sums) prefetch(weight_sums, PANEL * sizeof(int32_t));
    Tile tile = {.panel = p->panels + panel * p->panel_bytes, .quads = p->quads};
    tile.ahead = tile.panel + p->panel_bytes;
    tile.ahead_step = parts(p->panel_bytes / turns, tiles);
    for (; tiles; tiles--, tile.ahead += tile.ahead_step * turns) {
        _Alignas(CACHE_LINE) Sums sums;
        int rows = parts(block.end - row, tiles);
        tile.rows = (const int32_t *)(p->bytes + row * p->row_bytes);
        for (int i = 0; i < rows; i++)
            prefetch(p->y + (row + i) * p->outputs + column, PANEL * sizeof(float));
        kernel.run(rows, &tile, sums);
        write_tile(p, row, rows, column, scales, weight_sums, sums);
        row += rows;
    }
}

// Cuts each matrix's rows into blocks. Gives their number, or -1 if the counts do not add up.
static int64_t cut_rows(Product *p, const int32_t *counts, int64_t matrices) {
    int64_t blocks = 0, row = 0;
    for (int64_t matrix = 0; matrix < matrices; matrix++) {
        int64_t end = counts ? row + counts[matrix] : p->rows;
        if (end < row || end > p->rows) return -1;
        for (; row < end; row = p->blocks[blocks++].end)
            p->blocks[blocks] = (Rows){row, least(row + BLOCK_ROWS, end), matrix};
    }
    return row == p->rows ? blocks : -1;
}

// `p` has what differs between the two operators. The first three inputs are the same in both.
static Fault run_product(Call *call, Product p, const Tensor *in, Tensor scales, Tensor bias,
                         Tensor counts, Tensor weight_sums) {
    Tensor x = in[0], panels = in[1];
    int64_t start = (int64_t)*(int32_t *)in[2].data * QUAD_BYTES,
            matrices = counts.shape ? counts.shape[0] : 1;
    if (!matrices || !p.quads || scales.shape[0] % matrices) return MISMATCH;
    p.x = x.data, p.rows = x.shape[0], p.inputs = x.shape[1];
    p.scales = scales.data, p.outputs = scales.shape[0] / matrices, p.bias = bias.data;
    p.weight_sums = weight_sums.data;
    int64_t count = parts(p.outputs, PANEL);
    if (start < 0 || start + matrices * count * p.panel_bytes > panels.shape[0] * panels.shape[1] ||
        (weight_sums.shape && weight_sums.shape[0] != matrices * count * PANEL) ||
        (bias.shape && bias.shape[0] != p.outputs))
        return MISMATCH;
    p.panels = (int8_t *)panels.data + start;
    if (!(p.y = output(call, 0, p.rows, p.outputs))) return NO_MEMORY;
    int64_t most_blocks = p.rows / BLOCK_ROWS + matrices;
    if (!(p.blocks = malloc(most_blocks * sizeof(Rows) + p.rows * (sizeof(float) + p.row_bytes))))
        return NO_MEMORY;
    p.steps = (float *)(p.blocks + most_blocks), p.bytes = (uint8_t *)(p.steps + p.rows);
    int64_t blocks = cut_rows(&p, counts.data, matrices);
    if (blocks > 0) {
        in_parallel(call, quantize, parts(p.rows, QUANTIZED_TOGETHER), &p);
        in_parallel(call, multiply, blocks * count, &p);
    }
    free(p.blocks);
    return blocks < 0 ? MISMATCH : NULL;
}

static Fault linear(Call *call, const Tensor *in) {
    int64_t quads = parts(in[0].shape[1], LANES) * LANES / QUAD;
    Product p = {.zero = *(int32_t *)in[5].data,
                 .quads = quads,
                 .panel_bytes = quads * QUAD_BYTES,
                 .row_bytes = quads * QUAD};
    return run_product(call, p, in, in[4], in[6], in[7], in[3]);
}

static Fault linear_int4(Call *call, const Tensor *in) {
    int64_t blocks = parts(in[0].shape[1], BLOCK);
    Product p = {.zero = 128,
                 .quads = blocks * BLOCK_QUADS,
                 .panel_bytes = blocks * sizeof(WeightBlock),
                 .row_bytes = blocks * sizeof(InputBlock)};
    return run_product(call, p, in, in[3], in[4], in[5], (Tensor){0});
}

const Operator LINEAR = {
    "Linear",
    linear,
    {
        {FLOAT, 2},                    // x [rows, inputs]
        {INT8, 2},                     // The prepacked weights, zero-padded to whole panels.
        {INT32, 0},                    // The first quad of this matrix. Any others follow it.
        {INT32, 1},                    // The sum of each output's weights.
        {FLOAT, 1},                    // The value of one level of them, [matrices * outputs].
        {INT32, 0},                    // The byte for 0.
        {FLOAT, 1, .optional = true},  // b
        {INT32, 1, .optional = true},  // How many rows each matrix has.
    },
    {FLOAT},
};

// The same, without the sums and the byte for 0.
const Operator LINEAR_INT4 = {
    "LinearInt4",
    linear_int4,
    {{FLOAT, 2},
     {INT8, 2},
     {INT32, 0},
     {FLOAT, 1},
     {FLOAT, 1, .optional = true},
     {INT32, 1, .optional = true}},
    {FLOAT},
};
