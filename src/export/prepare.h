// All that comes before writing, whatever the format.
#pragma once

#include "export/export.h"
#include "export/model.h"

// Translates, simplifies, types and names the model, or names every node that the format cannot
// express. The caller destroys `m->graph`, whatever happens. `report` may be NULL.
brazen_status bz_out_prepare(const bz_export_request *request, const bz_out_format *format,
                             bz_out_model *m, json_t *report, brazen_error *err);

bz_out_format bz_onnx_format(int opset);
bz_out_format bz_coreml_format(int ios);
// Writes a model that was prepared, for either format, as the bytes of an ONNX file.
brazen_status bz_stream_onnx(bz_out_model *m, const bz_export_request *request, FILE *stream,
                             brazen_error *err);

// The text of an annotation of the source, if it holds for the export too; else NULL.
const char *bz_out_recipe(bz_out_model *m, const brazen_graph *source);
const char *bz_out_labels(bz_out_model *m, const brazen_graph *source);
