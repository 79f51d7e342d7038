// What Brazen's own passes find in a model, by the names of its source values.
#pragma once

#include "export/export.h"

// A value that is the Norm of an earlier one, however the source spells that.
typedef struct {
    const char *operand;
    bz_op_params params;
    brazen_shape rows_shape, shape;
    bz_layout rows;   // from the Norm's rows to the operand's elements
    bz_layout result; // from the value's elements to the Norm's
} bz_found_norm;

typedef struct {
    bz_arena arena;
    bz_dict norms;      // to a bz_found_norm
    bz_dict wide_names; // of values that are FP32: by the precision policy, or by the request
} bz_survey;

// The caller frees the arena, whatever happens.
brazen_status bz_survey_model(const bz_export_request *request, bz_survey *out, brazen_error *err);
