// The GPU back end: lists each node's candidates, chooses among them and writes the steps.
#include "base/json.h"
#include "compile/cuda/codegen.h"
#include "compile/cuda/dump.h"
#include "passes/dump.h"
#include "runtime/cuda/program.h"

#include <string.h>

// ---- Steps as JSON ----

static json_t *list_of(const int *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) list = bz_json_append(list, json_integer(numbers[i]));
    return list;
}

static json_t *map_json(int operand, const bz_tensor_map *recipe) {
    json_t *map = json_pack("{s:i, s:I, s:i}", "operand", operand, "offset",
                            (json_int_t)recipe->offset, "element_bytes", recipe->element_bytes);
    map = bz_json_set(map, "sizes", bz_json_integers(recipe->sizes, recipe->rank));
    map = bz_json_set(map, "strides", bz_json_integers(recipe->strides, recipe->rank));
    map = bz_json_set(map, "box", list_of(recipe->box, recipe->rank));
    map = bz_json_set(map, "steps", list_of(recipe->steps, recipe->rank));
    if (!recipe->im2col) return map;
    map = bz_json_set(map, "lower", list_of(recipe->lower_corner, 2));
    return bz_json_set(map, "upper", list_of(recipe->upper_corner, 2));
}

static json_t *launch_json(const bz_candidate *c) {
    json_t *body =
        json_pack("{s:[iii], s:i, s:i}", "grid", (int)c->grid[0], (int)c->grid[1], (int)c->grid[2],
                  "threads", (int)c->threads, "shared", (int)c->shared_bytes);
    if (c->cluster > 1) body = bz_json_set(body, "cluster", json_integer(c->cluster));
    if (c->least_shared_bytes)
        body = bz_json_set(body, "least_shared", json_integer(c->least_shared_bytes));
    if (c->exchange_bytes)
        body = bz_json_set(body, "exchange", json_integer((json_int_t)c->exchange_bytes));
    if (c->map_count == 0) return body;
    json_t *maps = json_array();
    for (int i = 0; i < c->map_count; i++)
        maps = bz_json_append(maps, map_json(c->maps[i].operand, &c->maps[i].recipe));
    return bz_json_set(body, "maps", maps);
}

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
    json_t *body = bz_json_set(launch_json(candidate), "code", json_integer(code));
    body = bz_json_set(body, "buffers", buffers);
    body = bz_json_set(body, "writes", json_integer(node->out_count));
    return with_scalars(with_starts(body, node), step);
}

// ---- Classes ----

static int hash_text(const char *text, size_t size, void *so_far) {
    *(bz_hash *)so_far = bz_hash_more(*(bz_hash *)so_far, text, size);
    return 0;
}

static brazen_status name_class(bz_kernel_class *class, bz_hash key, brazen_error *err) {
    for (int i = 0; i < class->candidates.list.count; i++) {
        const bz_candidate *candidate = &class->candidates.list.items[i];
        key = bz_hash_more(key, candidate->source, strlen(candidate->source));
        json_t *launch = launch_json(candidate);
        const int failed = json_dump_callback(launch, hash_text, &key, JSON_COMPACT);
        json_decref(launch);
        if (failed) return bz_out_of_memory(err);
        if (candidate->estimate < class->candidates.list.items[class->choice].estimate)
            class->choice = i;
    }
    class->key = bz_hash_hex(key);
    class->is_settled = class->candidates.list.count == 1;
    return BRAZEN_OK;
}

static brazen_status classify(bz_selection *selection, bz_dict *known, int index, bz_hash machine,
                              brazen_error *err) {
    bz_arena *arena = &selection->arena;
    const bz_kernel_step *own = &selection->steps.items[index];
    bz_kernel_class *fresh = BZ_NEW(arena, bz_kernel_class, 1);
    bz_kernel_class **step = &selection->class_of[index];
    bz_kernel_class **slot = fresh ? BZ_PUSH(arena, &selection->classes) : NULL;
    if (!slot) return bz_out_of_memory(err);
    *fresh = (bz_kernel_class){.node = &own->node, .first_step = index};
    *slot = fresh;
    BZ_TRY(bz_cuda_list_candidates(own, &selection->target, &fresh->candidates, err));
    BZ_TRY(name_class(fresh, machine, err));
    *step = bz_dict_get(known, fresh->key.text);
    if (*step) {
        bz_free_candidates(&fresh->candidates);
        selection->classes.count--;
    } else {
        if (!bz_dict_set(arena, known, fresh->key.text, fresh)) return bz_out_of_memory(err);
        *step = fresh;
    }
    (*step)->members++;
    return BRAZEN_OK;
}

static brazen_status choose(bz_selection *selection, brazen_error *err) {
    bz_dict known = {0};
    bz_hash machine;
    BZ_TRY(bz_nvrtc_identity(&selection->target, &machine, err));
    if (selection->gpu)
        machine = bz_hash_more(machine, selection->gpu->name, strlen(selection->gpu->name));
    const bz_pass_options *passes = selection->options->passes;
    BZ_TRY(bz_list_kernel_steps(selection->graph, &selection->target,
                                passes ? passes->precision : BRAZEN_F32, &selection->steps, err));
    BZ_TRY(bz_place_joins(selection->graph, &selection->steps, &selection->placements, err));
    selection->class_of = BZ_NEW(&selection->arena, bz_kernel_class *, selection->steps.count);
    if (!selection->class_of) return bz_out_of_memory(err);
    for (int i = 0; i < selection->steps.count; i++)
        BZ_TRY(classify(selection, &known, i, machine, err));
    if (!selection->gpu) return BRAZEN_OK;
    bz_recall_choices(selection);
    bool settled = true;
    for (int i = 0; i < selection->classes.count; i++)
        settled &= selection->classes.items[i]->is_settled;
    if (settled) return BRAZEN_OK;
    BZ_TRY(bz_cuda_tune(selection, err));
    bz_remember_choices(selection);
    return BRAZEN_OK;
}

static const bz_candidate *chosen(const bz_kernel_class *class) {
    return &class->candidates.list.items[class->choice];
}

// NULL when no step can fault, or when memory runs out, which `*out_of_memory` then says.
static const char *seal_source(bz_selection *selection, bool *out_of_memory) {
    bool is_needed = false;
    for (int i = 0; i < selection->steps.count; i++)
        is_needed |= bz_step_can_fault(&selection->steps.items[i]);
    if (!is_needed) return NULL;
    const char *source = bz_format(&selection->arena, "%sconstexpr int OUTPUTS = %d;\n%s",
                                   bz_cuda_source("common.cuh"), selection->graph->outputs.count,
                                   bz_cuda_source("seal.cu"));
    *out_of_memory = !source;
    return source;
}

// Gives the buffer with each class's code, at its first step's place, and after those the seal's.
static brazen_status write_code(bz_selection *selection, const char *seal, bz_plan_writer *writer,
                                int *codes, brazen_error *err) {
    const int classes = selection->classes.count, count = classes + (seal != NULL);
    bz_cuda_unit *units = BZ_NEW(&selection->arena, bz_cuda_unit, classes + 1);
    if (!units) return bz_out_of_memory(err);
    for (int i = 0; i < classes; i++) {
        const bz_candidate *candidate = chosen(selection->classes.items[i]);
        units[i] =
            (bz_cuda_unit){candidate->name, candidate->source, .estimate = candidate->estimate};
    }
    units[classes] = (bz_cuda_unit){"seal", seal};
    const bz_pass_options *passes = selection->options->passes;
    const bz_nvrtc_options options = {.target = &selection->target,
                                      .keeps_logs = passes && passes->dump_folder,
                                      .threads = selection->options->threads,
                                      .reporter = selection->options->reporter};
    brazen_status status = bz_cuda_compile(units, count, &options, err);
    if (status == BRAZEN_OK && options.keeps_logs) status = bz_dump_kernels(selection, units, err);
    for (int i = 0; i < count && status == BRAZEN_OK; i++)
        codes[i < classes ? selection->classes.items[i]->first_step : selection->steps.count] =
            bz_blob_buffer(writer, units[i].code.data, units[i].code.size);
    bz_cuda_free_code(units, count);
    return status;
}

static brazen_status write_steps(bz_selection *selection, bz_plan_writer *writer,
                                 brazen_error *err) {
    const int count = selection->steps.count;
    int *codes = BZ_NEW(&selection->arena, int, count + 1);
    bool out_of_memory = false;
    const char *seal = seal_source(selection, &out_of_memory);
    if (!codes || out_of_memory) return bz_out_of_memory(err);
    BZ_TRY(write_code(selection, seal, writer, codes, err));
    for (int i = 0; i < count; i++) {
        const bz_kernel_step *step = &selection->steps.items[i];
        const bz_kernel_class *class = selection->class_of[i];
        json_t *body = body_json(writer, step, chosen(class), codes[class->first_step]);
        if (seal && i == count - 1) body = bz_json_set(body, "seal", json_integer(codes[count]));
        bz_add_step(writer, &step->node, chosen(class)->name, body);
    }
    for (int i = 0; i < selection->placements.count; i++) {
        const bz_placement *placed = &selection->placements.items[i];
        bz_place_value(writer, placed->value, placed->host, &placed->layout, placed->step);
    }
    return BRAZEN_OK;
}

static brazen_status write_plan(bz_graph *graph, const bz_backend_options *options,
                                bz_plan_writer *writer, brazen_error *err) {
    bz_selection selection = {.graph = graph, .options = options, .target = *options->target};
    if (options->device && bz_code_runs_on(options->target, &options->device->target))
        BZ_TRY(bz_cuda_find(options->device->ordinal, &selection.gpu, err));
    BZ_TRY(bz_cuda_prepare(graph, &selection.target, err));
    BZ_TRY(bz_dump_graph(graph, options->passes, BZ_BACK_END_STAGE, "gpu", err));
    brazen_status status = choose(&selection, err);
    if (status == BRAZEN_OK) status = write_steps(&selection, writer, err);
    bz_record_cuda_version(writer, bz_nvrtc_version(&selection.target));
    for (int i = 0; i < selection.classes.count; i++)
        bz_free_candidates(&selection.classes.items[i]->candidates);
    bz_arena_free(&selection.arena);
    return status;
}

const bz_backend bz_cuda_backend = {BZ_CUDA_PLAN_VERSION, write_plan};
