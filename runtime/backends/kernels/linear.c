// Linear and LinearInt4: x W^T + b + r, with weights in int8 or int4. Each row of x is quantized to
// int8 by its own peak. In a mixture of experts, each group of rows has a matrix of its own.

#include <stdlib.h>

#include "operator.h"

#ifdef __aarch64__
#include "tiles_arm.h"
#else
#include "tiles_acc16.h"
#include "tiles_int4_x86.h"
#endif

enum {
    BLOCK_ROWS = 128,  // Their bytes stay in the core's cache while all panels pass.
    QUANTIZED_TOGETHER = 16,
};

// Rows that are multiplied by one matrix.
typedef struct {
    int64_t first, end, matrix;
} Rows;

typedef struct {
    const float *x, *scales, *bias, *residual;
    const int8_t *panels;
    const int32_t *weight_sums;  // Null in int4.
    int zero;  // The byte that stands for 0: 128, or 0 for an input that is never negative.
    int64_t rows, inputs, outputs, quads, panel_bytes, row_bytes;
    uint8_t *bytes;
    float *steps, *y;
    int32_t *squares;  // For `tiles_acc16.h`.
    Rows *blocks;
} Product;

// Gives the value of one level, which is NaN for a row that is not finite.
static float quantize_row(const float *x, int64_t width, int zero, uint8_t *bytes) {
    Vector peaks = all(0);
    Integers faults = {0};
    for (int64_t at = 0; at < width; at += LANES) {
        Vector v = load_some(x + at, width - at);
        peaks = larger(peaks, magnitude(v));
        faults |= (Integers)(v - v);
    }
    float peak = largest(peaks), levels = 255 - zero, factor = peak > 1e-30f ? levels / peak : 0;
    for (int64_t at = 0; at < width; at += LANES)
        store_bytes(bytes + at, rounded(load_some(x + at, width - at) * factor) + zero);
    return peak / levels + total((Vector)faults);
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
#ifdef __x86_64__
        int64_t blocks = p->quads / BLOCK_QUADS;
        if (p->weight_sums && suits_acc16(p->rows, blocks))
            measure_row(bytes, blocks, p->zero, p->squares + row * blocks);
#endif
    }
}

// What turns a panel's sums into outputs.
typedef struct {
    Integers surplus[PANEL / LANES];  // What the byte for 0 has added.
    Vector scales[PANEL / LANES], bias[PANEL / LANES];
} Dequantization;

INLINE void write_row(const Dequantization *d, const int32_t *sums, float step,
                      const float *residual, int64_t count, float *y) {
    unrolled_for (int at = 0, i = 0; at < PANEL; at += LANES, i++) {
        if (count <= at) break;
        Vector exact = as_floats(load_integers(sums + at) - d->surplus[i]);
        Vector result = multiply_add(exact, d->scales[i] * step, d->bias[i]);
        store_some(y + at, count - at,
                   residual ? result + load_some(residual + at, count - at) : result);
    }
}

static Dequantization dequantization(const Product *p, int64_t matrix, int64_t column, int shift) {
    Dequantization d = {0};
    int64_t panel = matrix * parts(p->outputs, PANEL) + column / PANEL;
    for (int64_t i = 0, at = column; i < PANEL / LANES && at < p->outputs; i++, at += LANES) {
        d.scales[i] = load_some(p->scales + matrix * p->outputs + at, p->outputs - at);
        if (p->bias) d.bias[i] = load_some(p->bias + at, p->outputs - at);
        if (p->weight_sums && p->zero != shift)
            d.surplus[i] =
                load_integers(p->weight_sums + panel * PANEL + i * LANES) * (p->zero - shift);
    }
    return d;
}

// One block of rows times one panel. Its tiles share the fetching of the next panel.
static void multiply(void *job, size_t task) {
    const Product *p = job;
    int64_t panels = parts(p->outputs, PANEL), column = task % panels * PANEL;
    Rows block = p->blocks[task / panels];
    int64_t panel = block.matrix * panels + task % panels, row = block.first;
    int64_t blocks = p->quads / BLOCK_QUADS, count = least(PANEL, p->outputs - column);
    Kernel kernel = (p->weight_sums ? INT8_KERNELS : INT4_KERNELS)[level];
    Tile tile = {.panel = p->panels + panel * p->panel_bytes, .quads = p->quads, .zero = p->zero};
    // What the next panel's dequantization will read is on its way while these sums are made.
    prefetch(p->scales + block.matrix * p->outputs + column + PANEL, PANEL * sizeof(float));
    if (p->weight_sums) prefetch(p->weight_sums + (panel + 1) * PANEL, PANEL * sizeof(int32_t));
#ifdef __x86_64__
    bool narrow_sums = p->weight_sums && suits_acc16(block.end - row, blocks);
    Integers minus_offsets[narrow_sums ? blocks : 1][VECTORS];
    int32_t max_squares[narrow_sums ? blocks : 1];
    if (narrow_sums) {
        measure_panel(tile.panel, blocks, p->zero, minus_offsets, max_squares);
        tile.minus_offsets = minus_offsets, tile.max_squares = max_squares;
        kernel = (Kernel){acc16_tile, ACC16_ROWS, p->zero};
    }
#endif
    int64_t tiles = parts(block.end - row, kernel.rows), turns = p->weight_sums ? p->quads : blocks;
    tile.ahead = tile.panel + p->panel_bytes;
    tile.ahead_step = parts(p->panel_bytes / turns, tiles);
    Dequantization d = dequantization(p, block.matrix, column, kernel.shift);
    for (; tiles; tiles--, tile.ahead += tile.ahead_step * turns) {
        _Alignas(CACHE_LINE) Sums sums;
        int rows = parts(block.end - row, tiles);
        float *y = p->y + row * p->outputs + column;
        tile.rows = (const int32_t *)(p->bytes + row * p->row_bytes);
        tile.squares = p->squares + row * blocks;
        for (int64_t at = y - p->y, i = 0; i < rows; i++, at += p->outputs) {
            prefetch(p->y + at, PANEL * sizeof(float));
            if (p->residual) prefetch(p->residual + at, PANEL * sizeof(float));
        }
        kernel.run(rows, &tile, sums);
        for (int i = 0; i < rows; i++, row++, y += p->outputs) {
            const float *residual = p->residual ? p->residual + (y - p->y) : NULL;
            if (count == PANEL) write_row(&d, sums[i], p->steps[row], residual, PANEL, y);
            else write_row(&d, sums[i], p->steps[row], residual, count, y);
        }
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
                         Tensor counts, Tensor residual, Tensor weight_sums) {
    Tensor x = in[0], panels = in[1];
    int64_t start = (int64_t) * (int32_t *)in[2].data * QUAD_BYTES,
            matrices = counts.shape ? counts.shape[0] : 1;
    if (!matrices || !p.quads || scales.shape[0] % matrices) return MISMATCH;
    p.x = x.data, p.rows = x.shape[0], p.inputs = x.shape[1];
    p.scales = scales.data, p.outputs = scales.shape[0] / matrices, p.bias = bias.data;
    p.weight_sums = weight_sums.data, p.residual = residual.data;
    int64_t count = parts(p.outputs, PANEL);
    if (start < 0 || start + matrices * count * p.panel_bytes > panels.shape[0] * panels.shape[1] ||
        (weight_sums.shape && weight_sums.shape[0] != matrices * count * PANEL) ||
        (residual.shape && (residual.shape[0] != p.rows || residual.shape[1] != p.outputs)) ||
        (bias.shape && bias.shape[0] != p.outputs))
        return MISMATCH;
    p.panels = (int8_t *)panels.data + start;
    if (!(p.y = output(call, 0, p.rows, p.outputs))) return NO_MEMORY;
    int64_t most_blocks = p.rows / BLOCK_ROWS + matrices;
    int64_t squares = p.rows * (p.quads / BLOCK_QUADS);
    if (!(p.blocks = malloc(most_blocks * sizeof(Rows) + squares * sizeof(int32_t) +
                            p.rows * (sizeof(float) + p.row_bytes))))
        return NO_MEMORY;
    p.steps = (float *)(p.blocks + most_blocks), p.squares = (int32_t *)(p.steps + p.rows);
    p.bytes = (uint8_t *)(p.squares + squares);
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
    return run_product(call, p, in, in[4], in[6], in[7], in[8], in[3]);
}

static Fault linear_int4(Call *call, const Tensor *in) {
    int64_t blocks = parts(in[0].shape[1], BLOCK);
    Product p = {.zero = 128,
                 .quads = blocks * BLOCK_QUADS,
                 .panel_bytes = blocks * sizeof(WeightBlock),
                 .row_bytes = blocks * sizeof(InputBlock)};
    return run_product(call, p, in, in[3], in[4], in[5], in[6], (Tensor){0});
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
        {FLOAT, 2, .optional = true},  // r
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
     {INT32, 1, .optional = true},
     {FLOAT, 2, .optional = true}},
    {FLOAT},
};
