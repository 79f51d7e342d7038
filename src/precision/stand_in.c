#include "precision/stand_in.h"

#include "measure/measure.h"
#include "measure/moments.h"
#include "measure/sample_stream.h"
#include "precision/size_class.h"

#include <math.h>
#include <string.h>

static void imitate(const brazen_tensor *input, const bz_input_habit *habit) {
    bz_moments own = {0};
    bz_add_tensor_to_moments(&own, input);
    const double spread = bz_spread_of(own), gain = spread > 0 ? habit->spread / spread : 0;
    for (int64_t i = 0, count = bz_elements(input->shape); i < count; i++) {
        const double number = bz_load_float(input->dtype, input->data, i) - bz_mean_of(own);
        bz_store_float(input->dtype, input->data, i, habit->mean + gain * number);
    }
}

// So that the batch makes no difference to the error.
static void repeat_first_item(const brazen_tensor *input, int items) {
    const size_t bytes = brazen_tensor_bytes(input) / (size_t)items;
    for (int i = 1; i < items; i++) memcpy((char *)input->data + i * bytes, input->data, bytes);
}

brazen_status bz_draw_stand_in(const bz_calibration *calibration, bz_recipe_in_use recipe,
                               const bz_plan *plan, bz_arena *arena, brazen_tensor **out,
                               brazen_error *err) {
    *out = bz_copy_tensors(arena, plan->inputs, plan->input_count);
    if (!*out) return bz_out_of_memory(err);
    const int items = bz_count_items(plan->inputs, plan->input_count);
    for (int i = 0; i < plan->input_count; i++) {
        if (plan->inputs[i].data) continue; // it decides shapes
        brazen_tensor item = (*out)[i];
        if (items > 1) item.shape.dims[0] = 1;
        BZ_TRY(bz_draw_pattern(BZ_PHOTO_LIKE, recipe, &item, err));
        for (int k = 0; k < calibration->habits.count && bz_is_float(item.dtype); k++)
            if (strcmp(calibration->habits.items[k].name, item.name) == 0)
                imitate(&item, &calibration->habits.items[k]);
        repeat_first_item(&(*out)[i], items);
    }
    return BRAZEN_OK;
}

brazen_status bz_run_stand_in(bz_probe *probe, const brazen_tensor *inputs,
                              const brazen_tensor *expected, double *error, brazen_error *err) {
    bz_start_probe(probe, inputs);
    BZ_TRY(bz_finish_probe(probe, err));
    *error = bz_needs_wider_plan(bz_take_probe_fault(probe).kind) ? INFINITY : 0;
    for (int i = 0; i < probe->plan->output_count; i++) {
        bz_measure measure;
        if (!bz_measure_tensors(&probe->outputs[i], &expected[i], true, &measure))
            return bz_out_of_memory(err);
        *error = fmax(*error, isnan(measure.error) ? INFINITY : measure.error);
    }
    return BRAZEN_OK;
}

brazen_status bz_judge_scales(const bz_calibration *calibration, bz_twins *twins, double slack,
                              bool *suit, double *error, brazen_error *err) {
    bz_graph *graph;
    BZ_TRY(bz_specialize(twins->source, twins->request, &graph, err));
    const bool is_in_class = bz_same_hash(bz_find_size_class(graph), calibration->size_class);
    bz_graph_destroy(graph);
    bz_start_probe(twins->wide, twins->inputs);
    BZ_TRY(bz_finish_probe(twins->wide, err));
    BZ_TRY(bz_run_stand_in(&twins->narrow, twins->inputs, twins->wide->outputs, error, err));
    *suit =
        *error <= slack * (is_in_class ? calibration->limit_in_class : calibration->stand_in_limit);
    return BRAZEN_OK;
}
