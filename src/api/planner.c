#include "api/planner.h"

#include "base/number.h"
#include "compile/cuda/codegen.h"
#include "compile/cuda/nvrtc.h"
#include "runtime/cuda/driver.h"

#include <string.h>

static bool may_take_photos(const bz_planner *planner) {
    const brazen_graph *source = planner->source;
    if (json_object_get(source->annotations, "recipe")) return true;
    return source->inputs.count == 1 && bz_is_float(source->inputs.items[0]->tensor.dtype) &&
           source->inputs.items[0]->tensor.shape.rank >= 4;
}

// The kernels that prepare photos and finish results, so that running needs no compiler.
static brazen_status add_vision_code(const bz_planner *planner, const bz_target *target,
                                     json_t *plan, brazen_error *err) {
    bz_cuda_unit unit = {"vision", bz_format(&planner->writer->arena, "%s%s",
                                             bz_cuda_source("vision_kernels.cuh"),
                                             bz_cuda_source("vision.cu"))};
    if (!unit.source) return bz_out_of_memory(err);
    const bz_nvrtc_options options = {.sm = bz_cuda_target_sm(target->name),
                                      .reporter = &planner->options->reporter};
    const char *name = NULL;
    brazen_status status = bz_cuda_compile(&unit, 1, &options, err);
    if (status == BRAZEN_OK)
        status = bz_write_blob(planner->writer, unit.code.data, unit.code.size, &name, err);
    bz_cuda_free_code(&unit, 1);
    BZ_TRY(status);
    return json_object_set_new(plan, "vision_code", json_string(name)) == 0 ? BRAZEN_OK
                                                                            : bz_out_of_memory(err);
}

static brazen_status check_workspace(const json_t *plan, size_t limit, brazen_error *err) {
    const json_int_t needed = json_integer_value(json_object_get(plan, "arena_bytes"));
    if (!limit || (size_t)needed <= limit) return BRAZEN_OK;
    return bz_fail(
        err, BRAZEN_BAD_ARGUMENT,
        "the plan needs %.4g MiB of working memory, and the workspace is %.4g MiB: raise "
        "--workspace, or lower the size or the batch",
        (double)needed / (1 << 20), (double)limit / (1 << 20));
}

brazen_status bz_add_plan(const bz_planner *planner, const bz_target *target,
                          const bz_plan_request *request, brazen_error *err) {
    const brazen_build_options *options = planner->options;
    const bz_settings *settings = &planner->settings;
    const bool for_cpu = strcmp(target->name, "cpu") == 0;
    const bz_names outputs = request->outputs.count ? request->outputs : settings->outputs;
    // A plan that starts inside the model is fed by Brazen's own code, not by the caller.
    const bool is_cut = bz_starts_inside(planner->source, request->inputs, request->input_count);
    const bz_specialization shapes = {
        request->inputs, request->input_count,           outputs.items,
        outputs.count,   is_cut ? 0 : settings->io_type, &options->reporter};
    const brazen_dtype precision = bz_precision_on(settings, target->name);
    const bz_pass_options passes = {.precision = precision,
                                    .for_gpu = !for_cpu || precision != BRAZEN_F32,
                                    .reporter = &options->reporter};
    const bz_backend_options backend = {.target = target->name,
                                        .device = target->tunes ? target->device : NULL,
                                        .timing_cache = options->timing_cache,
                                        .threads = options->threads,
                                        .passes = &passes,
                                        .reporter = &options->reporter};
    json_t *plan = NULL;
    BZ_TRY(bz_compile_plan(planner->writer, planner->source, &shapes, &backend, &plan, err));
    BZ_TRY(check_workspace(plan, options->workspace, err));
    return !for_cpu && may_take_photos(planner) ? add_vision_code(planner, target, plan, err)
                                                : BRAZEN_OK;
}
