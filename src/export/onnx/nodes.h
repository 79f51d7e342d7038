// Exported ops as ONNX nodes.
#pragma once

#include "export/message.h"

typedef struct {
    bz_out_model *m;
    bz_message nodes;               // fields of the graph
    BZ_LIST(bz_out_op *) constants; // that the nodes name
    bz_message node;                // in the making
    const bz_out_op *op;            // that it is for
} bz_onnx_writer;

void bz_write_onnx_nodes(bz_onnx_writer *w);
const char *bz_onnx_obstacle(const bz_out_model *m, const bz_out_op *op);
