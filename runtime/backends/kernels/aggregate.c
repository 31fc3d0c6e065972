// The weighted sum, or maximum, of the messages that nodes receive. Python calls this directly:
// it has no weights, so it needs no graph, and bundles of any age gain by it.

#include "operator.h"
#include "vectors.h"

// Senders lie anywhere in memory, so each message is asked for this many bytes of work ahead.
enum { BYTES_AHEAD = 4096, MOST_VECTORS = 8 };

typedef struct {
    const int32_t *starts, *senders;  // A CSR matrix.
    const float *weights;
    int64_t rows, count;
} Edges;

typedef struct {
    const Edges *edges;
    const float *messages;
    int64_t width, ahead;
} Gather;

// One row's result for `vectors` vectors from `at` on, of which the last may have only `last`
// lanes. All that precedes `g` is constant where this is inlined, so that the sums stay in
// registers.
INLINE void receive(bool maximum, int vectors, const Gather *g, int64_t first, int64_t end,
                    int64_t at, int64_t last, float *into) {
    const int32_t *senders = g->edges->senders;
    const float *weights = g->edges->weights, *messages = g->messages + at;
    int64_t width = g->width, ahead = g->ahead, final = g->edges->count - 1;
    Vector sums[MOST_VECTORS];
    unrolled_for (int i = 0; i < vectors; i++)
        sums[i] = all(maximum && first < end ? -INFINITY : 0);
    for (int64_t edge = first; edge < end; edge++) {
        const float *message = messages + senders[edge] * width,
                    *coming = messages + senders[least(edge + ahead, final)] * width;
        prefetch(coming, vectors * sizeof(Vector));
        prefetch_line(coming + vectors * LANES - 1);
        Vector weight = all(weights[edge]);
        unrolled_for (int i = 0; i < vectors; i++) {
            Vector new = load_some(message + i * LANES, i + 1 < vectors ? LANES : last);
            if (maximum) sums[i] = larger(new *weight, sums[i]) + (new - new);  // That keeps a NaN.
            else sums[i] = multiply_add(new, weight, sums[i]);
        }
    }
    unrolled_for (int i = 0; i < vectors; i++)
        store_some(into + at + i * LANES, i + 1 < vectors ? LANES : last, sums[i]);
}

// Writes a row of `received` for each of `rows`. False if an index is out of range.
EXPORTED bool aggregate(const Edges *edges, const int32_t *rows, int64_t count,
                        const float *messages, int64_t nodes, int64_t width, bool maximum,
                        float *received) {
    Gather g = {edges, messages, width,
                parts(BYTES_AHEAD, most(width * sizeof(float), CACHE_LINE))};
    if (!all_within(rows, count, 0, edges->rows - 1)) return false;
    for (int64_t i = 0; i < count; i++, received += width) {
        int64_t first = edges->starts[rows[i]], end = edges->starts[rows[i] + 1];
        if (first < 0 || end > edges->count ||
            !all_within(edges->senders + first, end - first, 0, nodes - 1))
            return false;
        for (int64_t at = 0; at < width; at += MOST_VECTORS * LANES) {
            int64_t left = least(width - at, MOST_VECTORS * LANES), vectors = parts(left, LANES);
            int64_t last = left - (vectors - 1) * LANES;
            unrolled_for (int n = 1; n <= MOST_VECTORS; n++)
                if (n == vectors && maximum) receive(true, n, &g, first, end, at, last, received);
                else if (n == vectors) receive(false, n, &g, first, end, at, last, received);
        }
    }
    return true;
}
