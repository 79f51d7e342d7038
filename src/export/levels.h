// Eight-bit exports: calibrated products get Q and DQ nodes.
#pragma once

#include "export/export.h"
#include "export/model.h"

// Gives each product that the request's rules cover its `levels`, and spells out any smoothing and
// scales for rows around it. The model is simplified, and has no types yet.
brazen_status bz_out_add_levels(bz_out_model *m, const bz_export_request *request,
                                brazen_error *err);
