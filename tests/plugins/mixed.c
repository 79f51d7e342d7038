// Custom ops that use what the example does not: integers, several outputs and other attributes.
#include <brazen/plugin.h>

#include <string.h>

// The attributes are scale, offsets and word, in that order.
static const char *shapes(const brazen_op_call *call) {
    call->outputs[0].shape = call->inputs[1].shape;
    call->outputs[1].shape = call->inputs[0].shape;
    return NULL;
}

static int64_t elements(const brazen_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->shape.rank; axis++) count *= tensor->shape.dims[axis];
    return count;
}

static void run(const brazen_op_call *call) {
    const float *x = call->inputs[0].data;
    const int64_t *places = call->inputs[1].data, *offsets = call->attrs[1].ints;
    float *picked = call->outputs[0].data, *shifted = call->outputs[1].data;
    for (int64_t i = 0; i < elements(&call->outputs[0]); i++)
        picked[i] = x[places[i]] * (float)call->attrs[0].floats[0];
    for (int64_t i = 0; i < elements(&call->outputs[1]); i++)
        shifted[i] = x[i] + (float)(offsets[i % 2] + (int64_t)strlen(call->attrs[2].string));
}

static const char cuda[] = "__device__ float compute(const Inputs &in, int output, i64 at) {\n"
                           "    constexpr i64 offsets[] = {ATTR_offsets};\n"
                           "    constexpr i64 length = sizeof(ATTR_word) - 1;\n"
                           "    if (output == 0) return in.in0(in.in1(at)) * ATTR_scale;\n"
                           "    return in.in0(at) + (offsets[at % 2] + length);\n"
                           "}\n";

static const char *no_shapes(const brazen_op_call *call) {
    (void)call;
    return NULL;
}

const brazen_custom_op *brazen_plugin_ops(void) {
    static const brazen_custom_op ops[] = {{"test.Mixed", "scale offsets word", shapes, run, cuda},
                                           {"test.CpuOnly", "scale offsets word", shapes, run},
                                           {"test.Shapeless", NULL, no_shapes, run},
                                           {"Softsign", NULL, no_shapes, run},
                                           {0}};
    return ops;
}
