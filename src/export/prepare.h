// All that comes before writing, whatever the format.
#pragma once

#include "export/export.h"
#include "export/model.h"

// Translates, simplifies, types and names the model, or names every node that the format cannot
// express. The caller destroys `m->graph`, whatever happens. `report` may be NULL.
brazen_status bz_out_prepare(const bz_export_request *request, const bz_out_format *format,
                             bz_out_model *m, json_t *report, brazen_error *err);
