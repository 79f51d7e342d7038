// Which values of a source graph a request makes inputs and outputs, and what lies between them.
#pragma once

#include "graph/specialize.h"

typedef struct {
    const brazen_value *value;
    brazen_dtype declared;
    brazen_tensor tensor; // as the caller passes it; `data` may be NULL
    bool decides_shapes;
} bz_chosen_input;

typedef struct {
    BZ_LIST(bz_chosen_input) inputs;
    BZ_LIST(bz_source_output) outputs;
    bool *needed;        // by value id
    bool sizes_may_vary; // the model declares a dynamic size
} bz_chosen_ports;

brazen_status bz_choose_ports(const brazen_graph *source, const bz_specialization *request,
                              bz_arena *arena, bz_chosen_ports *ports, brazen_error *err);
// By value id, whether the model's own outputs need it. NULL when memory runs out.
bool *bz_needed_by_outputs(const brazen_graph *source, bz_arena *arena);
