// The GPU back end: prepares the graph, has its kernels chosen, and writes the steps.
#include "base/json.h"
#include "compile/cuda/codegen.h"
#include "compile/cuda/dump.h"
#include "compile/cuda/vision_code.h"
#include "passes/dump.h"
#include "runtime/cuda/program.h"

// ---- Steps as JSON ----

static json_t *with_starts(json_t *body, const bz_node *node) {
    bool any = false;
    for (int i = 0; i < node->in_count; i++) any |= bz_cuda_buffer_start(node, i) != 0;
    if (!any) return body;
    json_t *starts = json_array();
    for (int i = 0; i < node->in_count + node->out_count; i++)
        starts = bz_json_append(starts, json_integer(bz_cuda_buffer_start(node, i)));
    return bz_json_set(body, "starts", starts);
}

static json_t *with_scalars(json_t *body, const bz_kernel_step *step) {
    if (step->scalars.count == 0) return body;
    return bz_json_set(body, "scalars",
                       bz_json_integers((const int64_t *)step->scalars.items, step->scalars.count));
}

static json_t *body_json(bz_plan_writer *writer, const bz_kernel_step *step,
                         const bz_candidate *candidate, int code) {
    const bz_node *node = &step->node;
    json_t *buffers = json_array();
    for (int i = 0; i < bz_buffer_count(node); i++) {
        const int buffer = bz_value_buffer(writer, bz_buffer_view(node, i)->value);
        buffers = bz_json_append(buffers, json_integer(buffer));
    }
    json_t *body = bz_json_set(bz_launch_json(candidate), "code", json_integer(code));
    body = bz_json_set(body, "buffers", buffers);
    body = bz_json_set(body, "writes", json_integer(node->out_count));
    return with_scalars(with_starts(body, node), step);
}

// ---- Code ----

// NULL when no step can fault, or when memory runs out, which `*out_of_memory` then says.
static const char *seal_source(bz_selection *selection, bool *out_of_memory) {
    bool is_needed = false;
    for (int i = 0; i < selection->steps.count; i++)
        is_needed |= bz_step_can_fault(&selection->steps.items[i]);
    if (!is_needed) return NULL;
    const char *source = bz_format(&selection->arena, "%s%sconstexpr int OUTPUTS = %d;\n%s",
                                   bz_cuda_source("common.cuh"), bz_cuda_source("hints.cuh"),
                                   selection->graph->outputs.count, bz_cuda_source("seal.cu"));
    *out_of_memory = !source;
    return source;
}

// Fills `unit_of`, by slot. The steps of a class share a unit. Returns how many there are.
static int list_units(const bz_selection *selection, const bz_schedule *schedule,
                      bz_cuda_unit *units, int *unit_of) {
    int count = 0;
    for (int i = 0; i < schedule->count; i++) {
        const bz_candidate *candidate = bz_chosen(selection->class_of[schedule->slots[i].step]);
        int unit = 0;
        while (unit < count && units[unit].source != candidate->source) unit++;
        if (unit == count)
            units[count++] =
                (bz_cuda_unit){candidate->name, candidate->source, .estimate = candidate->estimate};
        unit_of[i] = unit;
    }
    return count;
}

// Gives the buffer with each slot's code, and after those the seal's.
static brazen_status write_code(bz_selection *selection, const bz_schedule *schedule,
                                const char *seal, bz_plan_writer *writer, int *codes,
                                brazen_error *err) {
    bz_cuda_unit *units = BZ_NEW(&selection->arena, bz_cuda_unit, schedule->count + 1);
    int *buffers = BZ_NEW(&selection->arena, int, schedule->count + 1);
    if (!units || !buffers) return bz_out_of_memory(err);
    int count = list_units(selection, schedule, units, codes);
    codes[schedule->count] = count;
    if (seal) units[count++] = (bz_cuda_unit){"seal", seal};
    const bz_pass_options *passes = selection->options->passes;
    const bz_nvrtc_options options = {.target = &selection->target,
                                      .keeps_logs = passes && passes->dump_folder,
                                      .threads = selection->options->threads,
                                      .reporter = selection->options->reporter,
                                      .wanted_later = selection->wanted_later};
    brazen_status status = bz_cuda_compile(units, count, &options, err);
    if (status == BRAZEN_OK && options.keeps_logs)
        status = bz_dump_kernels(selection, schedule, units, codes, err);
    for (int i = 0; i < count && status == BRAZEN_OK; i++)
        buffers[i] = bz_blob_buffer(writer, units[i].code.data, units[i].code.size);
    for (int i = 0; i <= schedule->count; i++) codes[i] = buffers[codes[i]];
    bz_cuda_free_code(units, count);
    return status;
}

static brazen_status write_steps(bz_selection *selection, const bz_schedule *schedule,
                                 bz_plan_writer *writer, brazen_error *err) {
    const int count = schedule->count;
    int *codes = BZ_NEW(&selection->arena, int, count + 1);
    bool out_of_memory = false;
    const char *seal = seal_source(selection, &out_of_memory);
    if (!codes || out_of_memory) return bz_out_of_memory(err);
    BZ_TRY(write_code(selection, schedule, seal, writer, codes, err));
    for (int i = 0; i < count; i++) {
        const bz_slot *slot = &schedule->slots[i];
        const bz_kernel_step *step = &selection->steps.items[slot->step];
        const bz_candidate *candidate = bz_chosen(selection->class_of[slot->step]);
        json_t *body = body_json(writer, step, candidate, codes[i]);
        if (slot->pace != BZ_WAITS) body = bz_json_set(body, "pace", json_integer(slot->pace));
        if (seal && i == count - 1) body = bz_json_set(body, "seal", json_integer(codes[count]));
        bz_add_step(writer, &step->node, candidate->name, body);
        bz_reserve_outputs(writer, &step->node, slot->earliest);
    }
    for (int i = 0; i < selection->placements.count; i++) {
        const bz_placement *placed = &selection->placements.items[i];
        bz_place_value(writer, placed->value, placed->host, &placed->layout,
                       bz_slot_after(selection, schedule, placed->host, placed->step));
    }
    return BRAZEN_OK;
}

static brazen_status write_selection(bz_selection *selection, bz_plan_writer *writer,
                                     brazen_error *err) {
    bz_schedule schedule;
    if (selection->options->precedes_vision_code &&
        !(selection->wanted_later = bz_vision_source(&selection->arena)))
        return bz_out_of_memory(err);
    BZ_TRY(bz_select_kernels(selection, err));
    if (!bz_new_schedule(selection, &schedule)) return bz_out_of_memory(err);
    if (!selection->gpu) bz_choose_fusions_by_estimate(selection, &schedule);
    bz_apply_fusions(selection, &schedule);
    BZ_TRY(bz_run_side_by_side(selection, &schedule, err));
    return write_steps(selection, &schedule, writer, err);
}

static brazen_status write_plan(bz_graph *graph, const bz_backend_options *options,
                                bz_plan_writer *writer, brazen_error *err) {
    bz_selection selection = {.graph = graph, .options = options, .target = *options->target};
    if (options->device && bz_code_runs_on(options->target, &options->device->target))
        BZ_TRY(bz_cuda_find(options->device->ordinal, &selection.gpu, err));
    BZ_TRY(bz_cuda_prepare(graph, &selection.target, err));
    BZ_TRY(bz_dump_graph(graph, options->passes, BZ_BACK_END_STAGE, "gpu", err));
    const brazen_status status = write_selection(&selection, writer, err);
    bz_record_cuda_version(writer, bz_nvrtc_version(&selection.target));
    for (int i = 0; i < selection.classes.count; i++)
        bz_free_candidates(&selection.classes.items[i]->candidates);
    bz_arena_free(&selection.arena);
    return status;
}

const bz_backend bz_cuda_backend = {BZ_CUDA_PLAN_VERSION, write_plan};
