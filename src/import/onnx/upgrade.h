// Nodes of older opsets, respelled with the newest one's ops, inputs and attributes.
#pragma once

#include "import/onnx/reader.h"

// A node on its way into the graph. Both arrays have room for BZ_UPGRADE_ROOM more items.
#define BZ_UPGRADE_ROOM 4
typedef struct {
    brazen_graph *graph;
    int opset;
    bool is_from_pytorch;
    const char *op, *name;
    brazen_value **inputs, **outputs;
    brazen_attr *attrs;
    int input_count, output_count, attr_count;
} bz_onnx_node;

// Adds the node, or those that now say the same, and fills `outputs`.
void bz_add_upgraded(bz_onnx_node *node);
