// Writing a model for another runtime (docs/export.md).
#pragma once

#include "graph/specialize.h"
#include "passes/pass.h"

typedef struct {
    const brazen_graph *source;
    bz_specialization shapes;
    brazen_dtype precision; // F32 or F16
    const bz_widening *widened;
    int widened_count;
    bool quantizes; // weights, to int8. ONNX holds the floats that they then stand for
    int version;    // the opset, or the iOS release
} bz_export_request;

#define BZ_OLDEST_EXPORTED_OPSET 11
#define BZ_NEWEST_EXPORTED_OPSET 23

// Each writes atomically, and adds "inputs", "outputs" and "bytes" to `report`. With `path` NULL it
// only finds out whether the model can be expressed.
brazen_status bz_export_onnx(const bz_export_request *request, const char *path, json_t *report,
                             brazen_error *err);
brazen_status bz_export_coreml(const bz_export_request *request, const char *path, json_t *report,
                               brazen_error *err);
// The same ONNX bytes to a stream, for a model under 2 GB.
brazen_status bz_stream_onnx(const bz_export_request *request, FILE *stream, brazen_error *err);
