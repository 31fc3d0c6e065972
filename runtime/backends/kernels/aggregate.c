// The weighted sum, or maximum, of the messages that nodes receive. Python calls this directly:
// it has no weights, so it needs no graph, and bundles of any age gain by it.

#include "operator.h"
#include "vectors.h"

// Senders lie anywhere in memory, so each message is asked for this many bytes of work ahead.
enum { BYTES_AHEAD = 4096 };

typedef struct {
    const int32_t *starts, *senders;  // A CSR matrix.
    const float *weights;
    int64_t rows, count;
} Edges;

INLINE void receive(bool maximum, const float *message, float weight, int64_t width, float *into) {
    for (int64_t at = 0; at < width; at += LANES) {
        Vector new = load_some(message + at, width - at), old = load_some(into + at, width - at);
        if (maximum) old = larger(new * weight, old) + (new - new);  // That keeps a NaN.
        else old = multiply_add(new, all(weight), old);
        store_some(into + at, width - at, old);
    }
}

// Writes a row of `received` for each of `rows`. False if an index is out of range.
EXPORTED bool aggregate(const Edges *edges, const int32_t *rows, int64_t count,
                        const float *messages, int64_t nodes, int64_t width, bool maximum,
                        float *received) {
    int64_t bytes = width * sizeof(float), ahead = parts(BYTES_AHEAD, most(bytes, CACHE_LINE));
    if (!all_within(rows, count, 0, edges->rows - 1)) return false;
    for (int64_t i = 0; i < count; i++, received += width) {
        int64_t first = edges->starts[rows[i]], end = edges->starts[rows[i] + 1];
        if (first < 0 || end > edges->count) return false;
        for (int64_t at = 0; at < width; at++)
            received[at] = maximum && first < end ? -INFINITY : 0;
        for (int64_t edge = first; edge < end; edge++) {
            int64_t sender = edges->senders[edge];
            if (sender < 0 || sender >= nodes) return false;
            const float *coming =
                messages + edges->senders[least(edge + ahead, edges->count - 1)] * width;
            prefetch(coming, bytes);
            __builtin_prefetch(coming + width - 1);
            if (maximum)
                receive(true, messages + sender * width, edges->weights[edge], width, received);
            else receive(false, messages + sender * width, edges->weights[edge], width, received);
        }
    }
    return true;
}
