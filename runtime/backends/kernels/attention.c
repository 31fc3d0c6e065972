// Attention for tokens that lie end to end, with no padding: among themselves, over the row of the
// cache that each extends, or over its source. Any token may name any row.

#include <stdlib.h>

#include "long_attention.h"
#include "softmax.h"

enum {
    FETCHED_BYTES = 1 << 17,  // Of one row's keys. Two rows' keys and values must fit a core.
    STREAMED_KEYS = 1024,
    LEAST_TASKS = 4,  // Heads go together only while so many are left for the threads.
    RUN_TOKENS = 16,  // A longer run is a whole text, for `long_attention.h`.
};

// Neighbouring tokens with the same keys: of one text, or the beams of one source.
typedef struct {
    int64_t first, count;
} Run;

typedef struct {
    float *queries, *mixed, *weights;
    const float *bias;  // [heads, 2 * reach + 1], by the key's position less the query's.
    const int32_t *places, *visible, *positions;
    int64_t tokens, width, heads, key_heads, size, reach, kept;
    int64_t window;  // A token sees only keys that are fewer positions away. No window is 0.
    float scale, softcap;
    // In the cache, a token's first key is at `cache + places[token] * row_stride`.
    Half *cache;
    int64_t row_stride, key_stride, to_values;
    Run *runs;
    int64_t run_count;
    int64_t together;  // The heads of keys that one task takes.
    bool is_source;
    _Atomic bool lacks_memory;
} Attention;

static Head head_of(const Attention *a, int64_t token, int64_t head) {
    if (a->cache) {
        Half *keys = a->cache + a->places[token] * a->row_stride + head * a->size;
        return (Head){{keys, a->key_stride, true},
                      {keys + a->to_values, a->key_stride, true},
                      a->size,
                      a->scale,
                      a->softcap};
    }
    float *keys = a->queries + a->places[token] * a->width + (a->heads + head) * a->size;
    return (Head){
        {keys, a->width}, {keys + a->key_heads * a->size, a->width}, a->size, a->scale, a->softcap};
}

// Where a token is among its keys.
static int64_t position_of(const Attention *a, int64_t token) {
    return a->cache ? a->visible[token] - 1 : token - a->places[token];
}

static int64_t first_key(const Attention *a, int64_t token) {
    return a->window ? most(position_of(a, token) - a->window + 1, 0) : 0;
}

static int64_t end_key(const Attention *a, int64_t token) {
    return a->window ? least(position_of(a, token) + a->window, a->visible[token])
                     : a->visible[token];
}

// A step reads each row once, and from memory. So each head of a run fetches a part of the next.
static void fetch_part(const Attention *a, Run run, int64_t part) {
    int64_t first = first_key(a, run.first);
    int64_t bytes = (a->visible[run.first] - first) * a->key_stride * sizeof(Half);
    bytes = least(bytes, FETCHED_BYTES) / a->key_heads;
    Head row = head_of(a, run.first, 0);
    prefetch((char *)from_key(first, row.keys).data + part * bytes, bytes);
    prefetch((char *)from_key(first, row.values).data + part * bytes, bytes);
}

static Query query_of(const Attention *a, int64_t token, int64_t head) {
    int64_t place = token * a->heads + head, middle = head * (2 * a->reach + 1) + a->reach;
    return (Query){
        .vector = a->queries + token * a->width + head * a->size,
        .first = first_key(a, token),
        .visible = end_key(a, token),
        .bias = a->bias ? a->bias + middle - a->positions[token] : NULL,
        .mixed = a->mixed + place * a->size,
        .weights = a->kept ? a->weights + place * a->kept : NULL,
    };
}

static void attend_text(Attention *a, Run run, int64_t key_head) {
    Head head = head_of(a, run.first, key_head);
    for (int64_t sharing = a->heads / a->key_heads, i = 0; i < sharing; i++) {
        Query first = query_of(a, run.first, key_head * sharing + i);
        LongHead own = {first.vector, head.keys.data, head.values.data,   first.mixed, run.count,
                        a->size,      a->width,       a->heads * a->size, a->scale};
        if (!attend_long(&own)) a->lacks_memory = true;
    }
}

// Some heads of keys, for one run.
static void attend_run(void *job, size_t task) {
    Attention *a = job;
    int64_t tasks = a->key_heads / a->together, index = task / tasks;
    int64_t first_head = task % tasks * a->together, sharing = a->heads / a->key_heads;
    Run run = a->runs[index];
    if (run.count > RUN_TOKENS) {
        attend_text(a, run, first_head);
        return;
    }
    for (int64_t i = 0; a->cache && index + 1 < a->run_count && i < a->together; i++)
        fetch_part(a, a->runs[index + 1], first_head + i);
    Head head = head_of(a, run.first, first_head);
    Query queries[MAX_HEADS][MAX_QUERIES];
    for (int64_t count = run.count * sharing, i = 0; i < count; i++) {
        for (int64_t h = 0; h < a->together; h++)
            queries[h][i % MAX_QUERIES] =
                query_of(a, run.first + i / sharing, (first_head + h) * sharing + i % sharing);
        if ((i + 1) % MAX_QUERIES == 0 || i + 1 == count)
            attend(&head, a->together, queries, i % MAX_QUERIES + 1);
    }
}

// The length of a long text that starts at this token and has plain attention, or else 0.
static int64_t long_text_at(const Attention *a, int64_t token) {
    int64_t length = a->visible[token];
    if (a->cache || a->bias || a->window || a->softcap || length < LONG_TOKENS) return 0;
    bool is_whole =
        a->places[token] == token && all_within(a->places + token, length, token, token);
    return is_whole && all_within(a->visible + token, length, length, length) ? length : 0;
}

// A long source comes from memory far faster in one stretch than a head at a time.
static int64_t heads_together(const Attention *a) {
    if (!a->is_source || all_within(a->visible, a->tokens, 0, STREAMED_KEYS)) return 1;
    int64_t count = least(MAX_HEADS, a->run_count * a->key_heads / LEAST_TASKS);
    while (count > 1 && a->key_heads % count) count--;
    return most(count, 1);
}

static Fault attend_all(Call *call, Attention *a) {
    if (!(a->mixed = output(call, 0, a->tokens, a->heads * a->size))) return NO_MEMORY;
    if (!(a->runs = malloc((a->tokens + 1) * sizeof(Run)))) return NO_MEMORY;
    for (int64_t token = 0; token < a->tokens; token += a->runs[a->run_count++].count) {
        int64_t count = most(long_text_at(a, token), 1);
        while (count < least(RUN_TOKENS, a->tokens - token) &&
               a->places[token + count] == a->places[token])
            count++;
        a->runs[a->run_count] = (Run){token, count};
    }
    for (int64_t part = 0; a->cache && a->tokens && part < a->key_heads; part++)
        fetch_part(a, a->runs[0], part);
    a->together = heads_together(a);
    in_parallel(call, attend_run, a->run_count * a->key_heads / a->together, a);
    free(a->runs);
    return a->lacks_memory ? NO_MEMORY : NULL;
}

// All three operators begin with these inputs.
enum { QUERIES, PLACES, VISIBLE, KEY_HEADS, SIZE, SCALE, OWN };
#define SHARED_INPUTS                                         \
    {FLOAT, 2},     /* The queries, [tokens, width]. */       \
        {INT32, 1}, /* For each token: where its keys are, */ \
        {INT32, 1}, /* and how many of them it sees. */       \
        {INT32, 0}, {INT32, 0}, {                             \
        FLOAT, 0                                              \
    }
// [layers * 2, rows, 1, capacity, all heads], and the layer.
#define CACHE_INPUTS \
    {HALF, 5}, { INT32, 0 }
// Each token's position, and the bias.
#define BIAS_INPUTS \
    {INT32, 1, .optional = true}, { FLOAT, 2, .optional = true }
// The sliding window, and the cap on the scores.
#define LIMIT_INPUTS \
    {INT32, 0, .optional = true}, { FLOAT, 0, .optional = true }
#define OUT_OF_RANGE "a row or a position is out of range"

// With `own_keys`, a token's key and value lie beside its query.
static Fault read_shared(Attention *a, const Tensor *in, bool own_keys) {
    a->queries = in[QUERIES].data, a->places = in[PLACES].data, a->visible = in[VISIBLE].data;
    a->tokens = in[QUERIES].shape[0], a->width = in[QUERIES].shape[1];
    a->key_heads = *(int32_t *)in[KEY_HEADS].data, a->size = *(int32_t *)in[SIZE].data;
    a->scale = *(float *)in[SCALE].data;
    if (a->size < 1 || a->size % LANES || a->width % a->size || a->key_heads < 1) return MISMATCH;
    a->heads = a->width / a->size - own_keys * 2 * a->key_heads;
    bool fits = in[PLACES].shape[0] == a->tokens && in[VISIBLE].shape[0] == a->tokens;
    return fits && a->heads > 0 && a->heads % a->key_heads == 0 ? NULL : MISMATCH;
}

static Fault read_bias(Attention *a, Tensor positions, Tensor bias) {
    if (!bias.shape) return NULL;
    if (!positions.shape || positions.shape[0] != a->tokens || bias.shape[0] != a->heads ||
        bias.shape[1] % 2 == 0)
        return MISMATCH;
    a->bias = bias.data, a->positions = positions.data, a->reach = bias.shape[1] / 2;
    bool fits = all_within(a->positions, a->tokens, 0, a->reach) &&
                all_within(a->visible, a->tokens, 1, a->reach + 1);
    return fits ? NULL : OUT_OF_RANGE;
}

static void read_limits(Attention *a, Tensor window, Tensor softcap) {
    a->window = most(int_or(window, 0), 0), a->softcap = float_or(softcap, 0);
}

static Fault read_cache(Attention *a, Tensor cache, Tensor layer) {
    const int64_t *shape = cache.shape, part = 2 * (int64_t) * (int32_t *)layer.data;
    a->key_stride = a->key_heads * a->size;
    if (part < 0 || part + 1 >= shape[0] || shape[2] != 1 || shape[4] != a->key_stride)
        return MISMATCH;
    a->row_stride = shape[3] * a->key_stride, a->to_values = shape[1] * a->row_stride;
    a->cache = (Half *)cache.data + part * a->to_values;
    bool fits = all_within(a->places, a->tokens, 0, shape[1] - 1) &&
                all_within(a->visible, a->tokens, 1, shape[3]);
    return fits ? NULL : OUT_OF_RANGE;
}

// A token's place is the first token of its text.
static Fault packed_attention(Call *call, const Tensor *in) {
    Attention a = {0};
    Fault fault = read_shared(&a, in, true);
    if (fault || (fault = read_bias(&a, in[OWN], in[OWN + 1]))) return fault;
    read_limits(&a, in[OWN + 2], in[OWN + 3]);
    for (int64_t i = 0; i < a.tokens; i++)
        if (a.places[i] < 0 || a.visible[i] < 1 || a.places[i] + (int64_t)a.visible[i] > a.tokens)
            return OUT_OF_RANGE;
    return attend_all(call, &a);
}

// Each token's key and value are first written into the cache, in place, as the last that it sees.
static Fault cached_attention(Call *call, const Tensor *in) {
    Attention a = {0};
    Fault fault = read_shared(&a, in, true);
    if (fault || (fault = read_cache(&a, in[OWN], in[OWN + 1])) ||
        (fault = read_bias(&a, in[OWN + 2], in[OWN + 3])))
        return fault;
    read_limits(&a, in[OWN + 4], in[OWN + 5]);
    for (int64_t token = 0; token < a.tokens; token++) {
        const float *from = a.queries + token * a.width + a.heads * a.size;
        Half *to = a.cache + a.places[token] * a.row_stride + (a.visible[token] - 1) * a.key_stride;
        for (int64_t at = 0; at < a.key_stride; at += LANES) {
            narrow(to + at, load(from + at));
            narrow(to + a.to_values + at, load(from + a.key_stride + at));
        }
    }
    return attend_all(call, &a);
}

// Also gives the weights, as [tokens, heads * kept], where `kept` is 0 or enough for all sources.
static Fault source_attention(Call *call, const Tensor *in) {
    Attention a = {.kept = *(int32_t *)in[OWN + 2].data, .is_source = true};
    Fault fault = read_shared(&a, in, false);
    if (fault || (fault = read_cache(&a, in[OWN], in[OWN + 1]))) return fault;
    if (a.kept && !all_within(a.visible, a.tokens, 1, a.kept)) return OUT_OF_RANGE;
    if (!(a.weights = output(call, 1, a.tokens, a.heads * a.kept))) return NO_MEMORY;
    memset(a.weights, 0, a.tokens * a.heads * a.kept * sizeof(float));
    return attend_all(call, &a);
}

const Operator PACKED_ATTENTION = {
    "PackedAttention", packed_attention, {SHARED_INPUTS, BIAS_INPUTS, LIMIT_INPUTS}, {FLOAT}};
const Operator CACHED_ATTENTION = {"CachedAttention",
                                   cached_attention,
                                   {SHARED_INPUTS, CACHE_INPUTS, BIAS_INPUTS, LIMIT_INPUTS},
                                   {FLOAT}};
const Operator SOURCE_ATTENTION = {
    "SourceAttention", source_attention, {SHARED_INPUTS, CACHE_INPUTS, {INT32, 0}}, {FLOAT, FLOAT}};
