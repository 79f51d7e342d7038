#include "compile/compile.h"

#include <stdlib.h>
#include <string.h>

bool bz_starts_inside(const brazen_graph *source, const brazen_tensor *inputs, int count) {
    for (int i = 0; i < count; i++) {
        const char *name = inputs[i].name;
        const brazen_value *value = name ? bz_dict_get(&source->names, name) : NULL;
        if (value && value->producer) return true;
    }
    return false;
}

// A resized constant may be a convolution's weights, which have to be folded after all.
static brazen_status specialize(const brazen_graph *source, bz_specialization request,
                                bz_graph **out, brazen_error *err) {
    const brazen_status status = bz_specialize(source, &request, out, err);
    if (status == BRAZEN_OK || status == BRAZEN_CANCELLED || !request.keeps_resized_tables)
        return status;
    request.keeps_resized_tables = false;
    return bz_specialize(source, &request, out, err);
}

// Of the products' operations or, in a graph without any, of the floats that its kernels store.
static double fp32_share(const bz_graph *graph) {
    double flops[2] = {0}, elements[2] = {0}; // narrow, and then wide
    for (const bz_node *node = graph->first; node; node = node->next) {
        if (node->op->flops && (bz_holds_floats(node->in[0]) || bz_multiplies_levels(node)))
            flops[brazen_dtype_size(bz_type_of(node->in[0])) > 2 && !node->params.rounds_factors] +=
                bz_node_flops(node);
        for (int i = 0; i < node->out_count; i++) {
            const bz_value *value = node->out[i].value;
            if (bz_is_float(value->dtype))
                elements[!bz_is_narrow_float(value->dtype)] += (double)value->elements;
        }
    }
    const double *work = flops[0] + flops[1] > 0 ? flops : elements;
    return work[1] > 0 ? work[1] / (work[0] + work[1]) : 0;
}

// Of the products' operations, attention's among them.
static double eight_bit_share(const bz_graph *graph) {
    double flops[2] = {0};
    for (const bz_node *node = graph->first; node; node = node->next)
        if (node->op->factors) flops[bz_multiplies_levels(node)] += bz_node_flops(node);
    return flops[1] > 0 ? flops[1] / (flops[0] + flops[1]) : 0;
}

brazen_status bz_compile_plan(bz_engine_writer *engine, const brazen_graph *source,
                              const bz_specialization *request, const bz_backend_options *options,
                              json_t **plan, brazen_error *err) {
    bz_graph *graph;
    BZ_TRY(bz_progress(options->reporter, "specialising", 0, 0, err));
    BZ_TRY(specialize(source, *request, &graph, err));
    brazen_status status = bz_optimize(graph, options->passes, err);
    const double wide_share = status == BRAZEN_OK ? fp32_share(graph) : 0;
    const double level_share = status == BRAZEN_OK ? eight_bit_share(graph) : 0;
    if (status == BRAZEN_OK) status = bz_write_plan(engine, graph, options, plan, err);
    bz_graph_destroy(graph);
    for (int i = 0; i < source->mappings.count; i++) bz_drop_pages(source->mappings.items[i]);
    BZ_TRY(status);
    if (options->passes->widened_count &&
        (options->passes->precision != BRAZEN_F32 || options->passes->rounds_to_tf32) &&
        json_object_set_new(*plan, "fp32_share", json_real(wide_share)) != 0)
        return bz_out_of_memory(err);
    if (level_share > 0 &&
        json_object_set_new(*plan, "eight_bit_share", json_real(level_share)) != 0)
        return bz_out_of_memory(err);
    const bz_names selection = {request->outputs, request->output_count};
    const bool is_cut = bz_starts_inside(source, request->inputs, request->input_count);
    if (json_object_set_new(*plan, "selection", bz_json_names(selection)) != 0 ||
        json_object_set_new(*plan, "cut", json_boolean(is_cut)) != 0)
        return bz_out_of_memory(err);
    return BRAZEN_OK;
}

static brazen_status copy_named_blob(bz_engine_writer *engine, const brazen_engine *from,
                                     const json_t *name, brazen_error *err) {
    if (!name) return BRAZEN_OK;
    const bz_blob *blob;
    BZ_TRY(bz_read_blob(&from->blobs, name, &blob, err));
    return bz_copy_blob(engine, blob, err);
}

brazen_status bz_copy_plan(bz_engine_writer *engine, const brazen_engine *from,
                           const bz_plan *stored, json_t **plan, brazen_error *err) {
    BZ_TRY(copy_named_blob(engine, from, json_object_get(stored->entry, "details"), err));
    BZ_TRY(copy_named_blob(engine, from, json_object_get(stored->entry, "vision_code"), err));
    json_t *details;
    BZ_TRY(bz_read_plan_details(&from->blobs, stored, &details, err));
    const json_t *buffers = json_object_get(details, "buffers");
    brazen_status status = BRAZEN_OK;
    for (size_t i = 0; i < json_array_size(buffers) && status == BRAZEN_OK; i++)
        status =
            copy_named_blob(engine, from, json_object_get(json_array_get(buffers, i), "blob"), err);
    json_decref(details);
    BZ_TRY(status);
    *plan = json_deep_copy(stored->entry);
    return json_array_append_new(json_object_get(engine->manifest, "plans"), *plan) == 0
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

// The engine then takes just what its one plan takes.
static brazen_status finish_in_memory(bz_engine_writer *writer, const json_t *plan,
                                      brazen_engine **out, brazen_error *err) {
    json_t *manifest = writer->manifest, *selection = json_object_get(plan, "selection");
    if (json_object_set(manifest, "inputs", json_object_get(plan, "inputs")) != 0 ||
        json_object_set_new(manifest, "options", json_pack("{sO*}", "outputs", selection)) != 0)
        return bz_out_of_memory(err);
    return bz_finish_engine(writer, out, err);
}

static brazen_status lend_weights(const brazen_graph *source, bz_engine_writer *writer,
                                  brazen_error *err) {
    enum { LEAST_BYTES = 1 << 12 };
    bz_bytes *weights = calloc((size_t)source->values.count + 1, sizeof *weights);
    if (!weights) return bz_out_of_memory(err);
    int count = 0;
    for (int i = 0; i < source->values.count; i++) {
        const brazen_tensor *tensor = &source->values.items[i]->tensor;
        if (tensor->data && brazen_tensor_bytes(tensor) >= LEAST_BYTES)
            weights[count++] = (bz_bytes){tensor->data, brazen_tensor_bytes(tensor)};
    }
    const brazen_status status = bz_lend_blobs(writer, weights, count, err);
    free(weights);
    return status;
}

brazen_status bz_engine_from_source(const brazen_graph *source, const bz_specialization *request,
                                    const bz_backend_options *options, brazen_engine **out,
                                    brazen_error *err) {
    *out = NULL;
    bz_engine_writer writer;
    json_t *plan = NULL;
    brazen_status status = bz_begin_engine(&writer, NULL, NULL, err);
    // Only an upload reads a GPU's weights, and that takes them at any alignment.
    if (status == BRAZEN_OK && options->passes->keeps_weights && bz_is_gpu(options->target))
        status = lend_weights(source, &writer, err);
    if (status == BRAZEN_OK)
        status = bz_compile_plan(&writer, source, request, options, &plan, err);
    if (status == BRAZEN_OK) status = finish_in_memory(&writer, plan, out, err);
    bz_discard_engine(&writer);
    return status;
}

brazen_status bz_engine_from_graph(bz_graph *graph, const bz_backend_options *options,
                                   brazen_engine **out, brazen_error *err) {
    *out = NULL;
    bz_engine_writer writer;
    json_t *plan = NULL;
    brazen_status status = bz_begin_engine(&writer, NULL, NULL, err);
    if (status == BRAZEN_OK) status = bz_write_plan(&writer, graph, options, &plan, err);
    if (status == BRAZEN_OK) status = finish_in_memory(&writer, plan, out, err);
    bz_discard_engine(&writer);
    return status;
}
