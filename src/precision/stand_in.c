#include "precision/stand_in.h"

#include "measure/measure.h"
#include "measure/moments.h"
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

brazen_status bz_draw_stand_in(const bz_calibration *calibration, bz_recipe_in_use recipe,
                               const bz_plan *plan, bz_arena *arena, brazen_tensor **out,
                               brazen_error *err) {
    *out = bz_copy_tensors(arena, plan->inputs, plan->input_count);
    if (!*out) return bz_out_of_memory(err);
    for (int i = 0; i < plan->input_count; i++) {
        const brazen_tensor *input = &(*out)[i];
        if (plan->inputs[i].data) continue; // it decides shapes
        BZ_TRY(bz_draw_pattern(BZ_PHOTO_LIKE, recipe, input, err));
        for (int k = 0; k < calibration->habits.count && bz_is_float(input->dtype); k++)
            if (strcmp(calibration->habits.items[k].name, input->name) == 0)
                imitate(input, &calibration->habits.items[k]);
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

brazen_status bz_size_class_of(const brazen_graph *source, const bz_specialization *request,
                               bz_hash *out, brazen_error *err) {
    bz_graph *graph;
    BZ_TRY(bz_specialize(source, request, &graph, err));
    *out = bz_find_size_class(graph);
    bz_graph_destroy(graph);
    return BRAZEN_OK;
}
