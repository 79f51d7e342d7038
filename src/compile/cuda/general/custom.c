// Custom ops: a plugin's function for one element, in a kernel that has the node's epilogue.
#include "compile/cuda/general/general.h"

#include <inttypes.h>
#include <string.h>

static void define_shape(FILE *source, const char *kind, int index, brazen_shape shape) {
    fprintf(source, "constexpr i64 %s%d_RANK = %d, %s%d_SIZE = %" PRId64, kind, index, shape.rank,
            kind, index, bz_elements(shape));
    for (int axis = 0; axis < shape.rank; axis++)
        fprintf(source, ", %s%d_DIM%d = %" PRId64, kind, index, axis, shape.dims[axis]);
    fputs(";\n", source);
}

// The name is one that the plugin lists. The value is the model's, so it is written in digits.
static void define_attribute(FILE *source, const brazen_attr *attr) {
    fprintf(source, "#define ATTR_%s %s", attr->name, attr->string ? "\"" : "");
    for (const char *letter = attr->string; letter && *letter; letter++)
        fprintf(source, "\\%03o", (unsigned char)*letter);
    for (int i = 0; i < attr->count; i++) {
        const float number = attr->floats ? (float)attr->floats[i] : 0;
        uint32_t bits;
        memcpy(&bits, &number, sizeof bits);
        if (attr->ints)
            fprintf(source, "%s(i64)%" PRIu64 "ull", i ? ", " : "", (uint64_t)attr->ints[i]);
        else fprintf(source, "%s__uint_as_float(%" PRIu32 "u)", i ? ", " : "", bits);
    }
    fputs(attr->string ? "\"\n" : "\n", source);
}

static void write_inputs(FILE *source, const bz_node *node) {
    for (int i = 1; i < node->main_count; i++)
        bz_cuda_write_reader(source, node, i, bz_elements(node->in[i].shape), 1);
    fputs("struct Inputs {\n    const Buffers &buffers;\n", source);
    for (int i = 1; i < node->main_count; i++) {
        const char *type = bz_is_float(node->in[i].value->dtype) ? "float" : "i64";
        fprintf(source,
                "    __device__ %s in%d(i64 at) const {\n"
                "        %s x[1];\n        read%d(buffers, 0, (index)at, x);\n"
                "        return x[0];\n    }\n",
                type, i - 1, type, i);
    }
    fputs("};\n", source);
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    (void)gpu;
    enum { THREADS = 128 };
    bz_custom_call c;
    bz_kernel_writer kernel;
    if (bz_custom_call_of(node->in, node->main_count, &c, NULL) != BRAZEN_OK || !c.op->cuda ||
        !bz_begin_kernel(&kernel, candidates, node, bz_ceil_div(c.elements, THREADS), THREADS, 1,
                         "general.custom"))
        return;
    FILE *source = kernel.source;
    write_inputs(source, node);
    bz_cuda_write_epilogue(source, node, c.elements, 1);
    fputs("namespace plugin {\n", source);
    for (int i = 0; i < c.call.input_count; i++) define_shape(source, "IN", i, c.inputs[i].shape);
    for (int i = 0; i < c.call.output_count; i++)
        define_shape(source, "OUT", i, c.outputs[i].shape);
    for (int i = 0; i < c.call.attr_count; i++) define_attribute(source, &c.attrs[i]);
    fprintf(source, "#line 1 \"plugin\"\n%s\n}\n#define OUTPUT_SIZES", c.op->cuda);
    for (int i = 0; i < c.call.output_count; i++) fprintf(source, " plugin::OUT%d_SIZE,", i);
    fputc('\n', source);
    BZ_DEFINE(source, {"ELEMENTS", c.elements}, {"OUTPUTS", c.call.output_count});
    bz_end_kernel(&kernel, "custom.cu", bz_memory_estimate(node));
}

const bz_tactic bz_general_custom = {&bz_op_custom, true, offer};
