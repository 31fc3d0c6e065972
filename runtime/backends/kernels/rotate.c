// Rotate: rotary positions. In each head of the queries and keys, i pairs with i + pairs.

#include <string.h>

#include "operator.h"

static void turn(const float *x, const float *cos, const float *sin, int64_t half,
                 float *restrict y) {
    for (int64_t i = 0; i < half; i++) {
        y[i] = x[i] * cos[i] - x[half + i] * sin[i];
        y[half + i] = x[half + i] * cos[i] + x[i] * sin[i];
    }
}

static Fault rotate(Call *call, const Tensor *in) {
    const float *x = in[0].data, *tables = in[2].data;
    const int32_t *positions = in[1].data;
    int64_t tokens = in[0].shape[0], width = in[0].shape[1], half = in[2].shape[2];
    int64_t size = int_or(in[4], 2 * half), turned = *(int32_t *)in[3].data * size;
    if (in[1].shape[0] != tokens || in[2].shape[1] != 2 || size < 2 * half || turned < 0 ||
        turned > width)
        return MISMATCH;
    if (!all_within(positions, tokens, 0, in[2].shape[0] - 1)) return "a position is out of range";
    float *y = output(call, 0, tokens, width);
    if (!y) return NO_MEMORY;
    for (int64_t token = 0; token < tokens; token++, x += width, y += width) {
        const float *cos = tables + positions[token] * 2 * half;
        memcpy(y, x, width * sizeof *y);
        for (int64_t at = 0; at < turned; at += size) turn(x + at, cos, cos + half, half, y + at);
    }
    return NULL;
}

const Operator ROTATE = {
    "Rotate",
    rotate,
    {
        {FLOAT, 2},                    // Queries, keys and values side by side, [tokens, width].
        {INT32, 1},                    // Positions.
        {FLOAT, 3},                    // [positions, cosines and sines, pairs]
        {INT32, 0},                    // The heads to turn.
        {INT32, 0, .optional = true},  // The size of a head, if only its start is turned.
    },
    {FLOAT},
};
