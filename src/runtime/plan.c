// Reading plans from an engine. Step bodies are left for their executor to check.
#include "runtime/plan.h"

#include "base/number.h"

#include <string.h>
#include <zlib.h>

brazen_status bz_parse_plan_entry(const json_t *json, bz_arena *arena, bz_plan *out,
                                  brazen_error *err) {
    json_int_t arena_bytes;
    const char *target;
    if (json_unpack((json_t *)json, "{ss ss si sI}", "target", &target, "precision",
                    &out->precision, "version", &out->version, "arena_bytes", &arena_bytes) != 0 ||
        arena_bytes < 0 || arena_bytes > BZ_MAX_ARENA_BYTES)
        return bz_damaged(err, "a plan lacks a valid target, precision, version or arena size");
    out->arena_bytes = arena_bytes;
    bz_target *assumed = &out->target;
    *assumed = bz_target_named(target);
    // A plan of version 1 does not say, and is taken to be for a typical device.
    if (json_unpack((json_t *)json, "{s?i s?i s?i}", "multiprocessors", &assumed->multiprocessors,
                    "shared_bytes", &assumed->shared_bytes, "cuda_version",
                    &assumed->cuda_version) != 0)
        return bz_damaged(err, "what a plan assumed of its device is malformed");
    out->is_cut = json_is_true(json_object_get(json, "cut"));
    out->fp32_share = json_number_value(json_object_get(json, "fp32_share"));
    out->entry = json;
    BZ_TRY(bz_parse_ports(json_object_get(json, "inputs"), false, arena, &out->inputs,
                          &out->input_count, err));
    BZ_TRY(bz_parse_ports(json_object_get(json, "outputs"), false, arena, &out->outputs,
                          &out->output_count, err));
    return bz_parse_names(json_object_get(json, "selection"), arena, &out->selection, err);
}

static bool place_in_port(const json_t *index, const brazen_tensor *ports, int count,
                          bz_buffer *buffer) {
    buffer->index = json_integer_value(index);
    if (!json_is_integer(index) || buffer->index < 0 || buffer->index >= count) return false;
    buffer->bytes = (int64_t)brazen_tensor_bytes(&ports[buffer->index]);
    return true;
}

static bool place_in_arena(const json_t *json, int64_t arena_bytes, bz_buffer *buffer) {
    json_int_t offset, bytes;
    if (json_unpack((json_t *)json, "{sI sI}", "arena", &offset, "bytes", &bytes) != 0)
        return false;
    *buffer = (bz_buffer){.home = BZ_IN_ARENA, .index = offset, .bytes = bytes};
    return offset >= 0 && offset <= arena_bytes && offset % BZ_BUFFER_ALIGNMENT == 0 &&
           bytes >= 0 && bytes <= arena_bytes - offset;
}

static brazen_status inflate_buffer(json_int_t bytes, bz_plan *plan, bz_buffer *buffer,
                                    brazen_error *err) {
    enum { GREATEST_RATIO = 1032 }; // of the deflate format
    if (bytes < 1 || bytes / GREATEST_RATIO > buffer->bytes)
        return bz_damaged(err, "a table has an impossible size");
    uint8_t *data = bz_alloc(&plan->inflated_tables, (size_t)bytes, 1);
    if (!data) return bz_out_of_memory(err);
    uLongf size = (uLongf)bytes;
    if (uncompress(data, &size, buffer->data, (uLong)buffer->bytes) != Z_OK ||
        size != (uLongf)bytes)
        return bz_damaged(err, "a table does not inflate to its size");
    const bz_hash content = bz_hash_more(buffer->content, &bytes, sizeof bytes);
    *buffer = (bz_buffer){
        .home = BZ_IN_BLOB, .bytes = bytes, .data = data, .is_transient = true, .content = content};
    return BRAZEN_OK;
}

static brazen_status read_buffer(const bz_blob_store *blobs, bz_plan *plan, const json_t *json,
                                 bz_buffer *buffer, brazen_error *err) {
    const json_t *name = json_object_get(json, "blob"), *input = json_object_get(json, "input"),
                 *output = json_object_get(json, "output");
    if (name) {
        const bz_blob *blob;
        BZ_TRY(bz_read_blob(blobs, name, &blob, err));
        *buffer = (bz_buffer){.home = BZ_IN_BLOB,
                              .bytes = (int64_t)blob->bytes.size,
                              .data = blob->bytes.data,
                              .is_mapped = blob->is_mapped,
                              .is_transient =
                                  blobs->is_transient && bz_dict_get(&blobs->by_name, blob->name),
                              .content = bz_hash_bytes(blob->name, strlen(blob->name))};
        const json_t *inflated = json_object_get(json, "inflated_bytes");
        return inflated ? inflate_buffer(json_integer_value(inflated), plan, buffer, err)
                        : BRAZEN_OK;
    }
    buffer->home = input ? BZ_IN_INPUT : BZ_IN_OUTPUT;
    const bool placed = input    ? place_in_port(input, plan->inputs, plan->input_count, buffer)
                        : output ? place_in_port(output, plan->outputs, plan->output_count, buffer)
                                 : place_in_arena(json, plan->arena_bytes, buffer);
    return placed ? BRAZEN_OK : bz_damaged(err, "a buffer lies outside the plan's memory");
}

static bool read_step(const json_t *json, bz_step *step) {
    return json_unpack((json_t *)json, "{ss ss sF sF so}", "tactic", &step->tactic, "modules",
                       &step->modules, "flops", &step->flops, "bytes", &step->bytes, "body",
                       &step->body) == 0;
}

static bool read_mark(const json_t *json, const bz_plan *plan, bz_plan_mark *mark) {
    const char *dtype;
    json_t *shape, *sizes, *strides;
    json_int_t offset;
    if (json_unpack((json_t *)json, "[ss ii so Ioo]", &mark->name, &mark->module, &mark->step,
                    &mark->buffer, &dtype, &shape, &offset, &sizes, &strides) != 0)
        return false;
    bz_layout *layout = &mark->layout;
    mark->dtype = bz_dtype_named(dtype);
    mark->shape.rank = bz_parse_integers(shape, mark->shape.dims, BRAZEN_MAX_RANK);
    mark->scale = json_number_value(json_array_get(json, 9));
    mark->zero_point = json_number_value(json_array_get(json, 10));
    layout->offset = offset;
    layout->digits = bz_parse_integers(sizes, layout->sizes, BZ_MAX_DIGITS);
    return mark->dtype && mark->step >= 0 && mark->step < plan->step_count && mark->buffer >= 0 &&
           mark->buffer < plan->buffer_count && plan->buffers[mark->buffer].home != BZ_IN_BLOB &&
           bz_check_shape(mark->shape, NULL) == BRAZEN_OK &&
           bz_parse_integers(strides, layout->strides, BZ_MAX_DIGITS) == layout->digits &&
           bz_layout_fits(layout, plan->buffers[mark->buffer].bytes /
                                      (int64_t)brazen_dtype_size(mark->dtype)) &&
           bz_layout_elements(layout) == bz_elements(mark->shape);
}

brazen_status bz_read_plan_details(const bz_blob_store *blobs, const bz_plan *stored, json_t **out,
                                   brazen_error *err) {
    const bz_blob *blob;
    BZ_TRY(bz_read_blob(blobs, json_object_get(stored->entry, "details"), &blob, err));
    if (blob->bytes.size > INT_MAX) return bz_damaged(err, "a plan is too long");
    return bz_parse_stored_json(blob->bytes, "a plan", out, err);
}

// Makes both texts outlive the JSON.
static brazen_status keep_texts(bz_arena *arena, const char **first, const char **second,
                                brazen_error *err) {
    *first = bz_strdup(arena, *first);
    *second = bz_strdup(arena, *second);
    return *first && *second ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status read_lists(const bz_blob_store *blobs, bz_plan *plan, brazen_error *err) {
    const json_t *buffer_list = json_object_get(plan->details, "buffers"),
                 *step_list = json_object_get(plan->details, "steps"),
                 *mark_list = json_object_get(plan->details, "marks");
    if (!json_is_array(buffer_list) || !json_is_array(step_list))
        return bz_damaged(err, "a plan lacks its buffers or steps");
    plan->buffer_count = (int)json_array_size(buffer_list);
    plan->step_count = (int)json_array_size(step_list);
    plan->mark_count = (int)json_array_size(mark_list);
    bz_buffer *buffers = BZ_NEW(&plan->arena, bz_buffer, plan->buffer_count);
    bz_step *steps = BZ_NEW(&plan->arena, bz_step, plan->step_count);
    bz_plan_mark *marks = BZ_NEW(&plan->arena, bz_plan_mark, plan->mark_count);
    if (!buffers || !steps || !marks) return bz_out_of_memory(err);
    plan->buffers = buffers;
    plan->steps = steps;
    plan->marks = marks;
    for (int i = 0; i < plan->buffer_count; i++)
        BZ_TRY(read_buffer(blobs, plan, json_array_get(buffer_list, i), &buffers[i], err));
    for (int i = 0; i < plan->step_count; i++) {
        if (!read_step(json_array_get(step_list, i), &steps[i]))
            return bz_damaged(err, "step %d is malformed", i);
        BZ_TRY(keep_texts(&plan->arena, &steps[i].tactic, &steps[i].modules, err));
    }
    for (int i = 0; i < plan->mark_count; i++) {
        if (!read_mark(json_array_get(mark_list, i), plan, &marks[i]))
            return bz_damaged(err, "mark %d is malformed or lies outside its buffer", i);
        BZ_TRY(keep_texts(&plan->arena, &marks[i].name, &marks[i].module, err));
    }
    return BRAZEN_OK;
}

brazen_status bz_read_plan(const bz_blob_store *blobs, const bz_plan *stored, bz_plan *out,
                           brazen_error *err) {
    *out = *stored;
    const json_t *vision_code = json_object_get(stored->entry, "vision_code");
    if (vision_code) {
        const bz_blob *blob;
        BZ_TRY(bz_read_blob(blobs, vision_code, &blob, err));
        out->vision_code = blob->bytes;
    }
    BZ_TRY(bz_read_plan_details(blobs, stored, &out->details, err));
    const brazen_status status = read_lists(blobs, out, err);
    if (status != BRAZEN_OK) bz_free_plan(out);
    return status;
}

void bz_free_plan(bz_plan *plan) {
    bz_arena_free(&plan->arena);
    bz_arena_free(&plan->inflated_tables);
    json_decref(plan->details);
    *plan = (bz_plan){0};
}

void bz_end_loading(bz_plan *plan) {
    for (int i = 0; i < plan->buffer_count; i++)
        if (plan->buffers[i].is_transient) ((bz_buffer *)plan->buffers)[i].data = NULL;
    bz_arena_free(&plan->inflated_tables);
    for (int i = 0; i < plan->step_count; i++) ((bz_step *)plan->steps)[i].body = NULL;
    json_decref(plan->details);
    plan->details = NULL;
}

void bz_drop_buffer_pages(const bz_buffer *buffer) {
    if (buffer->is_mapped) bz_drop_pages((bz_bytes){buffer->data, (size_t)buffer->bytes});
}
