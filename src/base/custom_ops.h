// Custom ops: those that the process has registered, and how a plan describes a node of one.
#pragma once

#include "base/error.h"

#include <brazen/plugin.h>

brazen_status bz_register_custom_op(const brazen_custom_op *op, brazen_error *err);
const brazen_custom_op *bz_custom_op_at(int index); // NULL past the last
const brazen_custom_op *bz_find_custom_op(const char *name);

#define BZ_CUSTOM_MOST 16 // inputs, outputs and attributes of a node, and numbers in an attribute
#define BZ_CUSTOM_TEXT 128

// The bytes of a Custom node's first operand. Plans store them, so they have no pointers or gaps.
typedef struct {
    char name[BZ_CUSTOM_TEXT];
    int32_t output_count, attr_count;
    struct {
        char name[BZ_CUSTOM_TEXT];
        int32_t kind, count; // a brazen_attr_kind
        union {
            int64_t ints[BZ_CUSTOM_MOST];
            double floats[BZ_CUSTOM_MOST];
            char text[BZ_CUSTOM_TEXT];
        };
    } attrs[BZ_CUSTOM_MOST];
} bz_custom_node;

// A call with all that it points to, so it cannot be copied.
typedef struct {
    bz_custom_node node;
    const brazen_custom_op *op;
    brazen_op_call call;
    brazen_tensor inputs[BZ_CUSTOM_MOST], outputs[BZ_CUSTOM_MOST];
    brazen_attr attrs[BZ_CUSTOM_MOST];
    int64_t elements; // of all the outputs
} bz_custom_call;

// Takes `node` and the types and shapes of `count` of `inputs`, which may come from a damaged file.
// Finds the op, and fills in the rest by its shape rule.
brazen_status bz_prepare_custom_call(bz_custom_call *c, int count, brazen_error *err);
// Runs on dense inputs, and lays the outputs one after another in `result`.
void bz_run_custom_call(const bz_custom_call *c, void *const *inputs, float *result);
