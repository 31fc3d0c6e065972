// Runs the operator that its argument names, without ONNX Runtime, as on another processor.
//
// Standard input has each input's element type, rank (-1 if it is left out), shape, size in bytes
// and data. Standard output gets the outputs' data.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "operator.h"

int choose_level(int highest);
bool aggregate(const void *edges, const int32_t *rows, int64_t count, const float *messages,
               int64_t nodes, int64_t width, bool maximum, float *received);

static void *outputs[MAX_OUTPUTS];
static size_t sizes[MAX_OUTPUTS];

void *output(Call *call, size_t index, int64_t rows, int64_t columns) {
    return outputs[index] = malloc(sizes[index] = 4 * rows * columns);
}

void in_parallel(Call *call, void (*task)(void *, size_t), size_t count, void *job) {
    for (size_t index = 0; index < count; index++) task(job, index);
}

static void *next(size_t bytes) {
    void *data = malloc(bytes + 1);
    return fread(data, 1, bytes, stdin) == bytes ? data : NULL;
}

static Fault run_aggregate(Call *call, const Tensor *in) {
    int64_t rows = in[3].shape[0], width = in[4].shape[1];
    int64_t edges[] = {(int64_t)in[0].data, (int64_t)in[1].data, (int64_t)in[2].data,
                       in[0].shape[0] - 1, in[1].shape[0]};
    return aggregate(edges, in[3].data, rows, in[4].data, in[4].shape[0], width, int_or(in[5], 0),
                     output(call, 0, rows, width))
               ? NULL
               : MISMATCH;
}

int main(int count, char **words) {
    const Operator operators[] = {LINEAR,
                                  LINEAR_INT4,
                                  ACTIVATE,
                                  HADAMARD,
                                  NORM,
                                  ROTATE,
                                  SELECT,
                                  PACKED_ATTENTION,
                                  CACHED_ATTENTION,
                                  SOURCE_ATTENTION,
                                  {"aggregate", run_aggregate}};
    Tensor inputs[MAX_INPUTS] = {0};
    if (!choose_level(INT32_MAX)) return 2;
    Tensor *input = inputs;
    for (int64_t *header; (header = next(16)); input++) {
        if (header[1] < 0) continue;
        input->element = header[0], input->shape = next(8 * header[1]);
        input->data = next(*(int64_t *)next(8));
    }
    const Operator *chosen = operators;
    while (strcmp(chosen->name, words[1])) chosen++;
    if (chosen->run(NULL, inputs)) return 1;
    for (int i = 0; i < MAX_OUTPUTS; i++) fwrite(outputs[i], 1, sizes[i], stdout);
}
