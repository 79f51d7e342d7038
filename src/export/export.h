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
    bool is_coreml;
    bool quantizes; // weights, to int8. ONNX holds the floats that they then stand for
    const bz_pass_options *levels; // ONNX: a calibration, for Q and DQ nodes; or NULL
    int version;                   // the opset, or the iOS release
} bz_export_request;

#define BZ_OLDEST_EXPORTED_OPSET 11
#define BZ_NEWEST_EXPORTED_OPSET 23
#define BZ_NEWEST_TENSORRT_OPSET 20

// Each writes atomically, and adds "inputs", "outputs" and "bytes" to `report`. With `path` NULL it
// only finds out whether the model can be expressed.
brazen_status bz_export_onnx(const bz_export_request *request, const char *path, json_t *report,
                             brazen_error *err);
brazen_status bz_export_coreml(const bz_export_request *request, const char *path, json_t *report,
                               brazen_error *err);

// The export as a core graph that is ready for a back end. It stores each op's result in the type
// that the file gives it, as a runtime that fuses nothing would. Its ports and marks are the
// source's. It borrows from `file`, which is the export read back.
typedef struct {
    brazen_graph *file;
    bz_graph *graph;
} bz_rehearsal;
// Close it whatever happens.
brazen_status bz_rehearse_export(const bz_export_request *request, bz_rehearsal *out,
                                 brazen_error *err);
void bz_close_rehearsal(bz_rehearsal *rehearsal);
