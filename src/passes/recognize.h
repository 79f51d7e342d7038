// What the passes know of how exporters spell things, for others who write models.
#pragma once

#include "passes/pass.h"

// Makes one term that is a spelled-out GELU a call of that function. Returns the term, or -1.
int bz_respell_gelu(bz_expr *expr);
// The first passes of bz_optimize alone, which leave norms and attention as nodes of their own.
brazen_status bz_recognize(bz_graph *graph, const bz_pass_options *options, brazen_error *err);
