// ONNX files, read into a source graph with the meaning of the newest opset.
#pragma once

#include "base/file.h"

#include <brazen/graph.h>

// Judges by the first few fields, so a truncated ONNX file still counts.
bool bz_looks_like_onnx(bz_bytes file);

// The graph keeps the file mapped and borrows its weights. The annotation "files" lists the paths
// of any external data files. The caller owns `*out`, which is NULL on failure.
brazen_status bz_import_onnx(const char *path, const brazen_reporter *reporter, brazen_graph **out,
                             brazen_error *err);
// The same for a model in memory, which the graph borrows.
brazen_status bz_import_onnx_bytes(bz_bytes model, brazen_graph **out, brazen_error *err);

// Calls `found` with what may be the name of a file of external data, for each that the file holds,
// without reading its graph. It stops at the first failure.
brazen_status bz_find_onnx_data_files(bz_bytes file,
                                      brazen_status (*found)(void *user, bz_bytes name),
                                      void *user);
