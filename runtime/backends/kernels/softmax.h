// softmax(q K^T * scale + bias) V for several queries that share their keys and values.
//
// The keys pass in blocks, which all queries read while they are in the nearest cache. Each query
// keeps its highest score so far, and shrinks what it has summed when a higher one comes.
#pragma once

#include <string.h>

#include "operator.h"
#include "vectors.h"

enum { BLOCK_KEYS = 64, MAX_QUERIES = 16 };

// Keys or values: floats, or halves in the cache.
typedef struct {
    const void *data;
    int64_t stride;
    bool is_half;
} Block;

typedef struct {
    Block keys, values;
    int64_t size;          // A multiple of LANES.
    float scale, softcap;  // No cap is 0.
} Head;

typedef struct {
    const float *vector;
    int64_t first, visible;  // It sees the keys from `first` up to `visible`.
    const float *bias;       // For each key, or null.
    float *mixed;            // The result.
    float *weights;          // Where they are wanted, or null.
    float peak, sum;
} Query;

// `is_half` is a constant wherever this is inlined, so that no inner loop tests it.
INLINE Vector read(bool is_half, Block block, int64_t key, int64_t at) {
    at += key * block.stride;
    return is_half ? widen((Half *)block.data + at) : load((float *)block.data + at);
}

INLINE Vector score_eight(bool is_half, const Head *head, Block keys, const float *query,
                          int64_t first, int64_t last) {
    Vector sums[LANES] = {0};
    for (int64_t at = 0; at < head->size; at += LANES) {
        Vector part = load(query + at);
        unrolled_for (int i = 0; i < LANES; i++)
            sums[i] = multiply_add(part, read(is_half, keys, least(first + i, last), at), sums[i]);
    }
    return totals(sums) * head->scale;
}

static Block from_key(int64_t first, Block block) {
    block.data =
        (char *)block.data + first * block.stride * (block.is_half ? sizeof(Half) : sizeof(float));
    return block;
}

// Fills `shares` for `count` keys from `first` on. Gives the factor for what was mixed before them.
static float weigh_block(const Head *head, Query *query, int64_t first, int64_t count,
                         float *shares) {
    Block keys = from_key(first, head->keys);
    Vector peaks = all(query->peak), sum = all(0);
    for (int64_t at = 0; at < count; at += LANES) {
        Vector scores;
        if (keys.is_half) scores = score_eight(true, head, keys, query->vector, at, count - 1);
        else scores = score_eight(false, head, keys, query->vector, at, count - 1);
        if (head->softcap) scores = soft_cap(scores, head->softcap);
        if (query->bias) scores += load_some(query->bias + first + at, count - at);
        if (query->weights) store_some(query->weights + first + at, count - at, scores);
        scores = keep_first(count - at, scores, -INFINITY);
        peaks = larger(peaks, scores);
        store(shares + at, scores);
    }
    float peak = largest(peaks),
          shrink = first > query->first ? exponential(all(query->peak - peak))[0] : 0;
    for (int64_t at = 0; at < count; at += LANES) {
        Vector share = exponential(load(shares + at) - peak);
        store(shares + at, share);
        sum += share;
    }
    query->peak = peak;
    query->sum = query->sum * shrink + total(sum);
    return shrink;
}

// `vectors` is a constant wherever this is inlined, so that all sums stay in registers.
INLINE void mix_part(bool is_half, int vectors, Block values, int64_t at, const float *shares,
                     int64_t count, float shrink, float *mixed) {
    Vector sums[8];
    mixed += at;
    unrolled_for (int i = 0; i < vectors; i++) sums[i] = load(mixed + i * LANES) * shrink;
    for (int64_t key = 0; key < count; key++)
        unrolled_for (int i = 0; i < vectors; i++)
            sums[i] =
                multiply_add(all(shares[key]), read(is_half, values, key, at + i * LANES), sums[i]);
    unrolled_for (int i = 0; i < vectors; i++) store(mixed + i * LANES, sums[i]);
}

static void mix_block(const Head *head, Query *query, int64_t first, int64_t count,
                      const float *shares, float shrink) {
    Block values = from_key(first, head->values);
    int64_t at = 0;
    unrolled_for (int halved = 0; halved < 4; halved++)
        for (int vectors = 8 >> halved; head->size - at >= vectors * LANES; at += vectors * LANES)
            if (values.is_half)
                mix_part(true, vectors, values, at, shares, count, shrink, query->mixed);
            else mix_part(false, vectors, values, at, shares, count, shrink, query->mixed);
}

static void normalise(const Head *head, Query *query) {
    float factor = 1 / query->sum;
    for (int64_t at = 0; at < head->size; at += LANES)
        store(query->mixed + at, load(query->mixed + at) * factor);
    for (int64_t at = 0; query->weights && at < query->visible; at += LANES) {
        Vector scores = load_some(query->weights + at, query->visible - at);
        store_some(query->weights + at, query->visible - at,
                   exponential(scores - query->peak) * factor);
    }
}

static void attend(const Head *head, Query *queries, int count) {
    _Alignas(CACHE_LINE) float shares[MAX_QUERIES][BLOCK_KEYS], shrink[MAX_QUERIES];
    int64_t earliest = INT64_MAX, longest = 0, firsts[MAX_QUERIES], seen[MAX_QUERIES];
    for (int i = 0; i < count; i++) {
        queries[i].peak = -INFINITY, queries[i].sum = 0;
        memset(queries[i].mixed, 0, head->size * sizeof(float));
        earliest = least(earliest, queries[i].first), longest = most(longest, queries[i].visible);
    }
    // Blocks lie at fixed places, so that a query's sums do not depend on the other queries.
    for (int64_t block = earliest - earliest % BLOCK_KEYS; block < longest; block += BLOCK_KEYS) {
        for (int i = 0; i < count; i++) {
            firsts[i] = most(block, queries[i].first);
            seen[i] = least(block + BLOCK_KEYS, queries[i].visible) - firsts[i];
            if (seen[i] > 0)
                shrink[i] = weigh_block(head, &queries[i], firsts[i], seen[i], shares[i]);
        }
        for (int i = 0; i < count; i++)
            if (seen[i] > 0) mix_block(head, &queries[i], firsts[i], seen[i], shares[i], shrink[i]);
    }
    for (int i = 0; i < count; i++) normalise(head, &queries[i]);
}
