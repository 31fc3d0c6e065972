// Norm: LayerNorm, or without centring RMSNorm.

#include "operator.h"
#include "vectors.h"

static float mean_of(const float *x, int64_t width) {
    Vector sum = all(0);
    for (int64_t at = 0; at < width; at += LANES) sum += load_some(x + at, width - at);
    return total(sum) / width;
}

static float variance_about(float mean, const float *x, int64_t width) {
    Vector sum = all(0);
    for (int64_t at = 0; at < width; at += LANES) {
        Vector apart = load_some(x + at, width - at) - mean;
        if (width - at < LANES) apart = keep_first(width - at, apart, 0);
        sum = multiply_add(apart, apart, sum);
    }
    return total(sum) / width;
}

static Fault norm(Call *call, const Tensor *in) {
    const float *x = in[0].data, *gain = in[1].data, *bias = in[4].data;
    float epsilon = *(float *)in[2].data, *y;
    bool centres = *(int32_t *)in[3].data;
    int64_t rows = in[0].shape[0], width = in[0].shape[1];
    if (in[1].shape[0] != width || (bias && in[4].shape[0] != width)) return MISMATCH;
    if (!(y = output(call, 0, rows, width))) return NO_MEMORY;
    for (int64_t row = 0; row < rows; row++, x += width, y += width) {
        float mean = centres ? mean_of(x, width) : 0;
        float factor = 1 / sqrtf(variance_about(mean, x, width) + epsilon);
        for (int64_t at = 0; at < width; at += LANES) {
            int64_t left = width - at;
            Vector unit = (load_some(x + at, left) - mean) * factor;
            Vector shift = bias ? load_some(bias + at, left) : all(0);
            store_some(y + at, left, multiply_add(unit, load_some(gain + at, left), shift));
        }
    }
    return NULL;
}

const Operator NORM = {
    "Norm",
    norm,
    {
        {FLOAT, 2},                    // x [rows, width]
        {FLOAT, 1},                    // The gain.
        {FLOAT, 0},                    // Epsilon.
        {INT32, 0},                    // Whether to subtract the mean.
        {FLOAT, 1, .optional = true},  // The bias.
    },
    {FLOAT},
};
