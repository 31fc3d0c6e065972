// softmax(q K^T * scale + bias) V for several queries that share their keys and values.
//
// The keys pass in blocks, which all queries read while they are in the nearest cache. Each query
// keeps its highest score so far, and shrinks what it has summed when a higher one comes.
#pragma once

#include "operator.h"
#include "vectors.h"

enum { BLOCK_KEYS = 64, MAX_QUERIES = 48, MAX_HEADS = 8, TOGETHER = 3 };

typedef float Shares[BLOCK_KEYS];

// Keys or values: floats, or halves in the cache.
typedef struct {
    const void *data;
    int64_t stride;
    bool is_half;
    const int32_t *ahead;  // For each key of a block: where to fetch a part of the next, or null.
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
    float shrink;  // The factor for what was mixed before this block.
} Query;

// `is_half` is a constant wherever this is inlined, so that no inner loop tests it.
INLINE Vector read(bool is_half, Block block, int64_t key, int64_t at) {
    at += key * block.stride;
    return is_half ? widen((Half *)block.data + at) : load((float *)block.data + at);
}

static Block from_key(int64_t first, Block block) {
    block.data =
        (char *)block.data + first * block.stride * (block.is_half ? sizeof(Half) : sizeof(float));
    return block;
}

// Fetching a little for each key keeps the memory busy all the time that the sums are made.
INLINE void fetch_ahead(Block block, int64_t key, int64_t at, int64_t count) {
    if (block.ahead) prefetch((Half *)block.data + block.ahead[key] + at, count * sizeof(Half));
}

// In the next three, all that precedes the block is constant where they are inlined, so that the
// sums stay in registers. Each key or value is read, and widened, once for all `together` queries.
INLINE void score(bool is_half, int together, Block keys, int64_t size, const Query *queries,
                  int64_t count, Shares *scores) {
    const float *vectors[TOGETHER];
    unrolled_for (int q = 0; q < together; q++) vectors[q] = queries[q].vector;
    for (int64_t key = 0; key < count; key += 4) {
        Vector sums[TOGETHER][4] = {0}, parts[TOGETHER];
        unrolled_for (int i = 0; i < 4; i++) fetch_ahead(keys, key + i, 0, size);
        for (int64_t at = 0; at < size; at += LANES) {
            unrolled_for (int q = 0; q < together; q++) parts[q] = load(vectors[q] + at);
            unrolled_for (int i = 0; i < 4; i++) {
                Vector part = read(is_half, keys, least(key + i, count - 1), at);
                unrolled_for (int q = 0; q < together; q++)
                    sums[q][i] = multiply_add(parts[q], part, sums[q][i]);
            }
        }
        unrolled_for (int q = 0; q < together; q++) *(Four *)(scores[q] + key) = totals(sums[q]);
    }
}

INLINE void mix_part(bool is_half, int together, int vectors, Block values, Query *queries,
                     int64_t count, Shares *shares, int64_t at) {
    Vector sums[TOGETHER][8], share[TOGETHER];
    unrolled_for (int q = 0; q < together; q++)
        unrolled_for (int i = 0; i < vectors; i++)
            sums[q][i] = load(queries[q].mixed + at + i * LANES) * queries[q].shrink;
    for (int64_t key = 0; key < count; key++) {
        fetch_ahead(values, key, at, vectors * LANES);
        unrolled_for (int q = 0; q < together; q++) share[q] = all(shares[q][key]);
        unrolled_for (int i = 0; i < vectors; i++) {
            Vector part = read(is_half, values, key, at + i * LANES);
            PIN(part);
            unrolled_for (int q = 0; q < together; q++) {
                sums[q][i] = multiply_add(share[q], part, sums[q][i]);
                PIN(sums[q][i]);
            }
        }
    }
    unrolled_for (int q = 0; q < together; q++)
        unrolled_for (int i = 0; i < vectors; i++)
            store(queries[q].mixed + at + i * LANES, sums[q][i]);
}

INLINE void mix(bool is_half, int together, Block values, int64_t size, Query *queries,
                int64_t count, Shares *shares) {
    int64_t at = 0;
    unrolled_for (int halved = together > 1; halved < 4; halved++)
        for (int vectors = 8 >> halved; size - at >= vectors * LANES; at += vectors * LANES)
            mix_part(is_half, together, vectors, values, queries, count, shares, at);
}

// Turns the scores of `count` keys from `first` on into their shares, in place.
static void weigh(const Head *head, Query *query, int64_t first, int64_t count, float *shares) {
    Vector peaks = all(query->peak), sum = all(0);
    float scale = head->scale, softcap = head->softcap, *weights = query->weights;
    const float *bias = query->bias;
    for (int64_t at = 0; at < count; at += LANES) {
        Vector scores = load_some(shares + at, count - at) * scale;
        if (softcap) scores = soft_cap(scores, softcap);
        if (bias) scores += load_some(bias + first + at, count - at);
        if (weights) store_some(weights + first + at, count - at, scores);
        if (count - at < LANES) scores = keep_first(count - at, scores, -INFINITY);
        peaks = larger(peaks, scores);
        store(shares + at, scores);
    }
    float peak = largest(peaks);
    if (first == query->first) query->shrink = 0;
    else query->shrink = peak == query->peak ? 1 : exponential(all(query->peak - peak))[0];
    for (int64_t at = 0; at < count; at += LANES) {
        Vector share = exponential(load(shares + at) - peak);
        store(shares + at, share);
        sum += share;
    }
    query->peak = peak;
    query->sum = query->sum * query->shrink + total(sum);
}

// Defines `name`, which calls `body` with constants. Inlined, it would run short of registers.
#define SPECIALISED(name, body)                                                                   \
    static __attribute__((noinline)) void name(int together, Block block, int64_t size,           \
                                               Query *queries, int64_t count, Shares *shares) {   \
        Block unfetched = {block.data, block.stride};                                             \
        unrolled_for (int n = 1; n <= TOGETHER; n++)                                              \
            if (n == together && block.ahead) body(true, n, block, size, queries, count, shares); \
            else if (n == together && block.is_half)                                              \
                body(true, n, unfetched, size, queries, count, shares);                           \
            else if (n == together) body(false, n, unfetched, size, queries, count, shares);      \
    }
SPECIALISED(score_block, score)
SPECIALISED(mix_block, mix)

// Up to TOGETHER queries that see the same `count` keys from `first` on, which lie in one block.
static void attend_block(const Head *head, Query *queries, int together, int64_t first,
                         int64_t count) {
    _Alignas(CACHE_LINE) Shares shares[TOGETHER];
    score_block(together, from_key(first, head->keys), head->size, queries, count, shares);
    for (int q = 0; q < together; q++) weigh(head, &queries[q], first, count, shares[q]);
    mix_block(together, from_key(first, head->values), head->size, queries, count, shares);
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

// The head that lies `index` after this one in the cache, as one of so many that go together.
// Between them they fetch the next block in the order of its memory, by the offsets in `ahead`.
static Head one_of(Head head, int index, int heads, int32_t *ahead) {
    for (int key = 0, part = index * BLOCK_KEYS; key < BLOCK_KEYS; key++, part++)
        ahead[key] =
            (BLOCK_KEYS + part / heads) * head.keys.stride + (part % heads - index) * head.size;
    head.keys.data = (Half *)head.keys.data + index * head.size;
    head.values.data = (Half *)head.values.data + index * head.size;
    head.keys.ahead = head.values.ahead = ahead;
    return head;
}

static void fetch_keys(const Head *head, int64_t first, int64_t end) {
    for (int64_t key = first; head->keys.is_half && key < end; key++) {
        prefetch(from_key(key, head->keys).data, head->size * sizeof(Half));
        prefetch(from_key(key, head->values).data, head->size * sizeof(Half));
    }
}

// All queries of one head, for the block of keys from `block` on.
static void attend_queries(const Head *head, Query *queries, int count, int64_t block) {
    for (int i = 0, together; i < count; i += together) {
        int64_t first = most(block, queries[i].first),
                end = least(block + BLOCK_KEYS, queries[i].visible);
        // Four go as two and two, since one alone would wait for its own sums.
        int limit = count - i == 4 ? 2 : least(TOGETHER, count - i);
        for (together = 1; together < limit; together++) {
            const Query *next = queries + i + together;
            if (most(block, next->first) != first ||
                least(block + BLOCK_KEYS, next->visible) != end)
                break;
        }
        if (first < end) attend_block(head, queries + i, together, first, end - first);
    }
}

// `count` queries for each of some neighbouring heads. Only in the cache may there be several.
static void attend(const Head *head, int heads, Query (*queries)[MAX_QUERIES], int count) {
    int64_t earliest = INT64_MAX, longest = 0;
    int32_t ahead[MAX_HEADS][BLOCK_KEYS];
    Head own[MAX_HEADS];
    for (int h = 0; h < heads; h++) own[h] = heads > 1 ? one_of(*head, h, heads, ahead[h]) : *head;
    for (int h = 0; h < heads; h++)
        for (Query *query = queries[h]; query < queries[h] + count; query++) {
            query->peak = -INFINITY, query->sum = 0;
            memset(query->mixed, 0, head->size * sizeof(float));
            earliest = least(earliest, query->first), longest = most(longest, query->visible);
        }
    // Blocks lie at fixed places, so that a query's sums do not depend on the other queries.
    for (int64_t block = earliest - earliest % BLOCK_KEYS; block < longest; block += BLOCK_KEYS) {
        if (heads == 1)
            fetch_keys(head, block + BLOCK_KEYS, least(block + 2 * BLOCK_KEYS, longest));
        for (int h = 0; h < heads; h++) attend_queries(&own[h], queries[h], count, block);
    }
    for (int h = 0; h < heads; h++)
        for (int i = 0; i < count; i++) normalise(head, &queries[h][i]);
}
