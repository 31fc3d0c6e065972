// What an operator sees of ONNX Runtime. Only onnxruntime.c knows more.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define MAX_INPUTS 12
#define MAX_OUTPUTS 2

// By their numbers in ONNX.
typedef enum { ANY = -1, FLOAT = 1, INT8 = 3, INT32 = 6, HALF = 10, BFLOAT = 16 } Element;

typedef struct {
    Element element;
    size_t rank;
    bool optional;
} Parameter;

// An input has the type and rank of its parameter. One that was left out has no shape.
typedef struct {
    void *data;
    const int64_t *shape;
    int element;
} Tensor;

typedef struct Call Call;

// Null, or what went wrong. An operator checks each size and index before it follows it.
typedef const char *Fault;
#define MISMATCH "the shapes of the inputs do not match"
#define NO_MEMORY "out of memory"

typedef struct {
    const char *name;
    Fault (*run)(Call *call, const Tensor *inputs);
    Parameter inputs[MAX_INPUTS];
    Element outputs[MAX_OUTPUTS];
} Operator;

// A new matrix. Null if there is no memory for it.
void *output(Call *call, size_t index, int64_t rows, int64_t columns);

// Run the tasks 0 to count - 1 on the session's threads. Each thread takes neighbouring ones.
void in_parallel(Call *call, void (*task)(void *job, size_t index), size_t count, void *job);

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t parts(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

static inline int32_t int_or(Tensor t, int32_t absent) {
    return t.shape ? *(int32_t *)t.data : absent;
}
static inline float float_or(Tensor t, float absent) { return t.shape ? *(float *)t.data : absent; }

static inline bool all_within(const int32_t *values, int64_t count, int64_t low, int64_t high) {
    bool within = true;
    for (int64_t i = 0; i < count; i++) within &= (values[i] >= low) & (values[i] <= high);
    return within;
}

extern const Operator LINEAR, LINEAR_INT4, ACTIVATE, HADAMARD, NORM, ROTATE, SELECT;
extern const Operator PACKED_ATTENTION, CACHED_ATTENTION, SOURCE_ATTENTION;
