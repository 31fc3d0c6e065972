// Hadamard: rotates each block of a row's values, by the fast Walsh-Hadamard transform.

#include "operator.h"
#include "vectors.h"

// The butterflies between lanes that are 1, 2 and 4 apart.
INLINE Vector within_lanes(Vector v) {
    v = multiply_add(v, (Vector){1, -1, 1, -1, 1, -1, 1, -1}, swap_lanes(v));
    v = multiply_add(v, (Vector){1, 1, -1, -1, 1, 1, -1, -1}, swap_pairs(v));
    return multiply_add(v, (Vector){1, 1, 1, 1, -1, -1, -1, -1}, joined(high(v), low(v)));
}

static Fault hadamard(Call *call, const Tensor *in) {
    const float *x = in[0].data;
    int64_t rows = in[0].shape[0], width = in[0].shape[1], block = *(int32_t *)in[1].data;
    if (block < LANES || block & (block - 1) || width % block) return MISMATCH;
    float *y = output(call, 0, rows, width), scale = 1 / sqrtf(block);
    if (!y) return NO_MEMORY;
    for (const float *end = x + rows * width; x < end; x += block, y += block) {
        for (int64_t at = 0; at < block; at += LANES)
            store(y + at, within_lanes(load(x + at) * scale));
        for (int64_t apart = LANES; apart < block; apart *= 2)
            for (int64_t at = 0; at < block; at += LANES) {
                if (at & apart) continue;
                Vector first = load(y + at), second = load(y + at + apart);
                store(y + at, first + second);
                store(y + at + apart, first - second);
            }
    }
    return NULL;
}

const Operator HADAMARD = {
    "Hadamard",
    hadamard,
    {
        {FLOAT, 2},  // x [rows, width]
        {INT32, 0},  // The size of a block: a power of two, from LANES on.
    },
    {FLOAT},
};
