// Registers the operators with ONNX Runtime, in the domain "attendant".
//
// Its wheel has no headers, so the little that is needed of its C interface is declared here.
// That interface is a table of functions, which a release only ever appends to.

#include <stdlib.h>

#include "operator.h"

enum { API_VERSION = 24, OPERATOR_VERSION = 16, FAILURE = 1 };

typedef void Status, Value, Domain, Options;
typedef void (*const Function)(void);
typedef struct Custom Custom;

static Function *api;

#define API(name, place, ...)                \
    typedef Status *name##Type(__VA_ARGS__); \
    enum { name##Place = place }
#define ORT(name) ((name##Type *)api[name##Place])
API(CreateStatus, 0, int code, const char *message);
API(CreateCustomOpDomain, 26, const char *name, Domain **);
API(CustomOpDomain_Add, 27, Domain *, const Custom *);
API(AddCustomOpDomain, 28, Options *, Domain *);
API(GetTensorMutableData, 51, Value *, void **);
API(KernelContext_GetInputCount, 88, void *context, size_t *);
API(KernelContext_GetInput, 90, void *context, size_t index, Value **);
API(KernelContext_GetOutput, 91, void *context, size_t index, const int64_t *, size_t, Value **);
API(KernelContext_ParallelFor, 274, void *context, void (*)(void *, size_t), size_t, size_t,
    void *);
API(GetTensorElementTypeAndShapeDataReference, 414, Value *, int *, const int64_t **, size_t *);

// An OrtCustomOp, as far as version 16 has it, and then the operator that it stands for.
struct Custom {
    uint32_t version;
    void *create_without_status;
    const char *(*name)(const Custom *);
    const char *(*provider)(const Custom *);
    int (*input_type)(const Custom *, size_t);
    size_t (*input_count)(const Custom *);
    int (*output_type)(const Custom *, size_t);
    size_t (*output_count)(const Custom *);
    void *run_without_status;
    void (*destroy)(void *);
    int (*input_is_optional)(const Custom *, size_t);
    int (*output_is_optional)(const Custom *, size_t);
    int (*input_memory)(const Custom *, size_t);
    void *variadic[4];
    Status *(*create)(const Custom *, void *api, void *node, const Custom **kernel);
    Status *(*run)(const Custom *kernel, void *context);
    const Operator *operator;
};

struct Call {
    void *context;
    Status *status;  // The first that ONNX Runtime gave.
};

static bool passes(Call *call, Status *status) {
    if (!call->status) call->status = status;
    return !call->status;
}

void *output(Call *call, size_t index, int64_t rows, int64_t columns) {
    static char nothing;
    int64_t shape[] = {rows, columns};
    Value *value;
    void *data;
    if (!passes(call, ORT(KernelContext_GetOutput)(call->context, index, shape, 2, &value)) ||
        !passes(call, ORT(GetTensorMutableData)(value, &data)))
        return NULL;
    return rows && columns ? data : &nothing;
}

void in_parallel(Call *call, void (*task)(void *, size_t), size_t count, void *job) {
    if (count == 1) task(job, 0);
    if (count > 1) passes(call, ORT(KernelContext_ParallelFor)(call->context, task, count, 0, job));
}

static Fault read_inputs(Call *call, const Parameter *parameters, Tensor *inputs) {
    static const int64_t scalar[] = {1};
    size_t count = 0, rank;
    passes(call, ORT(KernelContext_GetInputCount)(call->context, &count));
    for (size_t i = 0; i < count; i++) {
        Value *value;
        if (!passes(call, ORT(KernelContext_GetInput)(call->context, i, &value))) return MISMATCH;
        if (!value) continue;
        passes(call, ORT(GetTensorMutableData)(value, &inputs[i].data));
        passes(call, ORT(GetTensorElementTypeAndShapeDataReference)(value, &inputs[i].element,
                                                                    &inputs[i].shape, &rank));
        if (call->status || rank != parameters[i].rank) return MISMATCH;
        if (!rank) inputs[i].shape = scalar;
    }
    return call->status ? MISMATCH : NULL;
}

static Status *run(const Custom *self, void *context) {
    Call call = {context, NULL};
    Tensor inputs[MAX_INPUTS] = {0};
    Fault fault = read_inputs(&call, self->operator->inputs, inputs);
    if (!fault) fault = self->operator->run(&call, inputs);
    return fault && !call.status ? ORT(CreateStatus)(FAILURE, fault) : call.status;
}

// An operator keeps no state, so it serves as its own kernel.
static Status *create(const Custom *self, void *api, void *node, const Custom **kernel) {
    *kernel = self;
    return NULL;
}

static void destroy(void *kernel) {}
static const char *name(const Custom *self) { return self->operator->name; }
static const char *provider(const Custom *self) { return "CPUExecutionProvider"; }
static int output_type(const Custom *self, size_t i) { return self->operator->outputs[i]; }
static int is_optional(const Custom *self, size_t i) { return self->operator->inputs[i].optional; }
static int as_usual(const Custom *self, size_t i) { return 0; }

// To ONNX Runtime, 0 is any type.
static int input_type(const Custom *self, size_t i) {
    return most(self->operator->inputs[i].element, 0);
}

static size_t input_count(const Custom *self) {
    size_t count = 0;
    while (count < MAX_INPUTS && self->operator->inputs[count].element) count++;
    return count;
}

static size_t output_count(const Custom *self) {
    size_t count = 0;
    while (count < MAX_OUTPUTS && output_type(self, count)) count++;
    return count;
}

#define CUSTOM(of)                                                                              \
    {                                                                                           \
        OPERATOR_VERSION, NULL, name, provider, input_type, input_count, output_type,           \
            output_count, NULL, destroy, is_optional, as_usual, as_usual, {0}, create, run, &of \
    }

static const Custom OPERATORS[] = {
    CUSTOM(LINEAR),           CUSTOM(NORM),
    CUSTOM(ROTATE),           CUSTOM(SELECT),
    CUSTOM(PACKED_ATTENTION), CUSTOM(CACHED_ATTENTION),
    CUSTOM(SOURCE_ATTENTION), CUSTOM(LINEAR_INT4),
    CUSTOM(HADAMARD),         CUSTOM(ACTIVATE),
};

// Called for each session's options, with Python's lock held.
EXPORTED Status *RegisterCustomOps(Options *options, Function *(*const *get_api)(uint32_t)) {
    static Domain *domain;
    api = (*get_api)(API_VERSION);
    if (!domain) {
        Status *status = ORT(CreateCustomOpDomain)("attendant", &domain);
        for (size_t i = 0; !status && i < sizeof OPERATORS / sizeof *OPERATORS; i++)
            status = ORT(CustomOpDomain_Add)(domain, &OPERATORS[i]);
        if (status) return status;
    }
    return ORT(AddCustomOpDomain)(options, domain);
}
