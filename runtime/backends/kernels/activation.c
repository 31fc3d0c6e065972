// Hadamard: rotates each block of a row's values, by the fast Walsh-Hadamard transform.
// Activate: x * sigmoid(a x + b x^3), which is SiLU or GELU, times any gate, and then rotated.

#include "operator.h"
#include "vectors.h"

// The butterflies between lanes that are 1, 2 and 4 apart.
INLINE Vector within_lanes(Vector v) {
    v = multiply_add(v, (Vector){1, -1, 1, -1, 1, -1, 1, -1}, swap_lanes(v));
    v = multiply_add(v, (Vector){1, 1, -1, -1, 1, 1, -1, -1}, swap_pairs(v));
    return multiply_add(v, (Vector){1, 1, 1, 1, -1, -1, -1, -1}, joined(high(v), low(v)));
}

// `y` may be `x`.
static void rotate_blocks(const float *x, int64_t count, int64_t block, float *y) {
    float scale = 1 / sqrtf(block);
    for (const float *end = x + count; x < end; x += block, y += block) {
        for (int64_t at = 0; at < block; at += LANES)
            store(y + at, within_lanes(load(x + at) * scale));
        for (int64_t apart = LANES; apart < block; apart *= 2)
            for (int64_t start = 0; start < block; start += 2 * apart)
                for (int64_t at = start; at < start + apart; at += LANES) {
                    Vector first = load(y + at), second = load(y + at + apart);
                    store(y + at, first + second);
                    store(y + at + apart, first - second);
                }
    }
}

static bool divides(int64_t block, int64_t width) {
    return block >= LANES && !(block & (block - 1)) && width % block == 0;
}

static Fault hadamard(Call *call, const Tensor *in) {
    int64_t rows = in[0].shape[0], width = in[0].shape[1], block = *(int32_t *)in[1].data;
    if (!divides(block, width)) return MISMATCH;
    float *y = output(call, 0, rows, width);
    if (!y) return NO_MEMORY;
    rotate_blocks(in[0].data, rows * width, block, y);
    return NULL;
}

enum { ACTIVATED_TOGETHER = 8 };

typedef struct {
    const float *x, *gate;
    float linear, cubic, *y;
    int64_t rows, width, block;
} Activation;

static void activate_rows(void *job, size_t task) {
    const Activation a = *(Activation *)job;
    for (int64_t row = task * ACTIVATED_TOGETHER;
         row < least((task + 1) * ACTIVATED_TOGETHER, a.rows); row++) {
        int64_t first = row * a.width, end = first + a.width;
        for (int64_t at = first; at < end; at += LANES) {
            Vector x = load_some(a.x + at, end - at);
            // The sigmoid is e / (1 + e) below 0, and 1 / (1 + e) above.
            Vector e =
                exponential(-magnitude(x * multiply_add(x * x, all(a.cubic), all(a.linear))));
            Vector y = x * choose(is_less(x, all(0)), e, all(1)) / (1 + e);
            store_some(a.y + at, end - at, a.gate ? y * load_some(a.gate + at, end - at) : y);
        }
        if (a.block) rotate_blocks(a.y + first, a.width, a.block, a.y + first);
    }
}

static Fault activate(Call *call, const Tensor *in) {
    Tensor x = in[0], gate = in[3];
    Activation a = {x.data, gate.data,  float_or(in[1], 0), float_or(in[2], 0),
                    NULL,   x.shape[0], x.shape[1],         int_or(in[4], 0)};
    if ((gate.shape && (gate.shape[0] != a.rows || gate.shape[1] != a.width)) ||
        (a.block && !divides(a.block, a.width)))
        return MISMATCH;
    if (!(a.y = output(call, 0, a.rows, a.width))) return NO_MEMORY;
    in_parallel(call, activate_rows, parts(a.rows, ACTIVATED_TOGETHER), &a);
    return NULL;
}

const Operator ACTIVATE = {
    "Activate",
    activate,
    {
        {FLOAT, 2},                    // x [rows, width]
        {FLOAT, 0},                    // a
        {FLOAT, 0},                    // b
        {FLOAT, 2, .optional = true},  // The gate.
        {INT32, 0, .optional = true},  // The size of a block to rotate afterwards.
    },
    {FLOAT},
};

const Operator HADAMARD = {
    "Hadamard",
    hadamard,
    {
        {FLOAT, 2},  // x [rows, width]
        {INT32, 0},  // The size of a block: a power of two, from LANES on.
    },
    {FLOAT},
};
