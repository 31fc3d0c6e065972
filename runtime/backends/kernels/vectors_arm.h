// What `vectors.h` needs of a processor, in NEON. Each gives the bits that `vectors_x86.h` gives.
#pragma once

#include <arm_neon.h>

typedef union {
    Vector whole;
    Four halves[2];
} Halves;

INLINE Four low(Vector v) { return (Halves){v}.halves[0]; }
INLINE Four high(Vector v) { return (Halves){v}.halves[1]; }
INLINE Vector joined(Four low, Four high) { return (Halves){.halves = {low, high}}.whole; }

// Applies a function of 128 bits to both halves of its arguments.
#define BOTH(f, a) joined((Four)f(low(a)), (Four)f(high(a)))
#define BOTH_OF_TWO(f, a, b) joined((Four)f(low(a), low(b)), (Four)f(high(a), high(b)))

INLINE Vector load(const float *from) { return joined(vld1q_f32(from), vld1q_f32(from + 4)); }
INLINE void store(float *to, Vector v) { vst1q_f32(to, low(v)), vst1q_f32(to + 4, high(v)); }

INLINE Vector widen(const Half *from) {
    float16x8_t halves = vreinterpretq_f16_u16(vld1q_u16(from));
    return joined(vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves));
}

INLINE void narrow(Half *to, Vector v) {
    vst1q_u16(to, vreinterpretq_u16_f16(vcvt_high_f16_f32(vcvt_f16_f32(low(v)), high(v))));
}

INLINE Vector widen_bfloat(const Half *from) {
    uint16x8_t tops = vld1q_u16(from);
    return joined((Four)vshll_n_u16(vget_low_u16(tops), 16), (Four)vshll_high_n_u16(tops, 16));
}

INLINE Vector load_first(const float *from, int64_t count) {
    float lanes[LANES] = {0};
    return load(memcpy(lanes, from, count * sizeof(float)));
}

INLINE void store_first(float *to, int64_t count, Vector v) {
    memcpy(to, &v, count * sizeof(float));
}

INLINE void store_bytes(uint8_t *to, Integers v) {
    int16x4_t first = vqmovn_s32((int32x4_t)low((Vector)v));
    vst1_u8(to, vqmovun_s16(vqmovn_high_s32(first, (int32x4_t)high((Vector)v))));
}

INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
    return joined(vfmaq_f32(low(c), low(a), low(b)), vfmaq_f32(high(c), high(a), high(b)));
}

// NEON's own maximum treats NaN and the sign of 0 in another way.
INLINE Four larger_four(Four a, Four b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE Vector larger(Vector a, Vector b) { return BOTH_OF_TWO(larger_four, a, b); }
INLINE Integers rounded(Vector v) { return (Integers)BOTH(vcvtnq_s32_f32, v); }
INLINE Integers is_less(Vector a, Vector b) { return (Integers)BOTH_OF_TWO(vcltq_f32, a, b); }

INLINE bool any(Integers mask) {
    return vmaxvq_u32((uint32x4_t)low((Vector)mask) | (uint32x4_t)high((Vector)mask));
}

INLINE Vector add_pairs(Vector a, Vector b) { return BOTH_OF_TWO(vpaddq_f32, a, b); }
INLINE Vector swap_lanes(Vector v) { return BOTH(vrev64q_f32, v); }

INLINE Vector swap_pairs(Vector v) {
    return joined(vextq_f32(low(v), low(v), 2), vextq_f32(high(v), high(v), 2));
}

INLINE void prefetch_line(const void *at) { __asm__ volatile("prfm pldl2keep, [%0]" : : "r"(at)); }

#define PIN(vector)
