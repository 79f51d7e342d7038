#include "api/stored_source.h"
#include "base/threads.h"

#include <stdlib.h>

typedef struct {
    bz_arena arena;
    BZ_LIST(bz_bytes) weights;
} collector;

static int collect(void *user, const void *data, size_t size) {
    collector *c = user;
    bz_bytes *slot = BZ_PUSH(&c->arena, &c->weights);
    if (!slot) return -1;
    *slot = (bz_bytes){data, size};
    return c->weights.count - 1;
}

static brazen_status write_source(bz_engine_writer *writer, collector *c, bz_bytes text,
                                  brazen_error *err) {
    const char **names = BZ_NEW(&c->arena, const char *, c->weights.count), *text_name;
    if (!names) return bz_out_of_memory(err);
    BZ_TRY(bz_write_blob(writer, text.data, text.size, &text_name, err));
    BZ_TRY(bz_write_blobs(writer, c->weights.items, c->weights.count, true, names, err));
    json_t *source = json_pack("{ss so}", "text", text_name, "weights",
                               bz_json_names((bz_names){names, c->weights.count}));
    return json_object_set_new(writer->manifest, "source", source) == 0 ? BRAZEN_OK
                                                                        : bz_out_of_memory(err);
}

brazen_status bz_store_source(bz_engine_writer *writer, const brazen_graph *graph,
                              brazen_error *err) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream) return bz_out_of_memory(err);
    collector c = {0};
    brazen_status status = bz_source_print(graph, stream, collect, &c, err);
    if (fclose(stream) != 0 && status == BRAZEN_OK) status = bz_out_of_memory(err);
    if (status == BRAZEN_OK)
        status = write_source(writer, &c, (bz_bytes){(const uint8_t *)text, size}, err);
    bz_arena_free(&c.arena);
    free(text);
    return status;
}

typedef struct {
    const brazen_engine *engine;
    const json_t *names;
} blob_list;

static void check_blob(void *job, int64_t index) {
    const blob_list *list = job;
    const bz_blob *blob;
    bz_read_blob(&list->engine->blobs, json_array_get(list->names, (size_t)index), &blob, NULL);
}

static brazen_status read_weights(const brazen_engine *engine, const json_t *names,
                                  bz_engine_writer *writer, bz_bytes *weights, brazen_error *err) {
    const int count = (int)json_array_size(names);
    const bz_blob *blob;
    // Checksums are remembered, so this pass spreads their work over the threads.
    bz_parallel_for(bz_threads_if(engine->file.size > 64 << 20), count, check_blob,
                    &(blob_list){engine, names});
    for (int i = 0; i < count; i++) {
        BZ_TRY(bz_read_blob(&engine->blobs, json_array_get(names, i), &blob, err));
        if (writer) BZ_TRY(bz_remember_blob(writer, blob, err));
        weights[i] = blob->bytes;
    }
    return BRAZEN_OK;
}

// The graph takes along what was found and chosen for it, for later builds and for exports.
static bool annotate(brazen_graph *graph, const json_t *manifest) {
    const json_t *own = json_object_get(manifest, "annotations");
    const json_t *options = json_object_get(manifest, "options"), *check;
    json_t *all = graph->annotations;
    if ((own && json_object_update_new(all, json_deep_copy(own)) != 0) ||
        (options && json_object_set_new(all, "engine_options", json_deep_copy(options)) != 0))
        return false;
    const char *precision;
    json_object_foreach(json_object_get(manifest, "checks"), precision, check) {
        const json_t *list = json_object_get(check, "widened");
        if (!json_array_size(list)) continue;
        json_t *found = json_pack("{s{so}}", "widened", precision, json_deep_copy(list));
        const bool failed = json_object_update_recursive(all, found) != 0;
        json_decref(found);
        if (failed) return false;
    }
    return true;
}

static brazen_status attach_calibration(const brazen_engine *engine, brazen_graph *graph,
                                        brazen_error *err) {
    const json_t *summary = json_object_get(engine->manifest, "calibration");
    if (!summary) return BRAZEN_OK;
    const bz_blob *blob;
    json_t *scales;
    BZ_TRY(bz_read_blob(&engine->blobs, json_object_get(summary, "scales"), &blob, err));
    BZ_TRY(bz_parse_stored_json(blob->bytes, "its calibration", &scales, err));
    json_t *whole = bz_json_set(json_deep_copy(summary), "scales", scales);
    return json_object_set_new(graph->annotations, "calibration", whole) == 0
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

brazen_status bz_load_source(const brazen_engine *engine, bz_engine_writer *writer,
                             brazen_graph **out, brazen_error *err) {
    *out = NULL;
    if (!bz_engine_has_source(engine))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "the engine was built with `strip`, so it lacks the model's graph, which "
                       "this needs: give the model itself");
    BZ_TRY(bz_unless_changed(engine->file, BRAZEN_OK, err));
    const json_t *source = json_object_get(engine->manifest, "source");
    const json_t *names = json_object_get(source, "weights");
    const bz_blob *text;
    BZ_TRY(bz_read_blob(&engine->blobs, json_object_get(source, "text"), &text, err));
    bz_bytes *weights = calloc(json_array_size(names) + 1, sizeof *weights);
    if (!weights) return bz_out_of_memory(err);
    brazen_status status = read_weights(engine, names, writer, weights, err);
    if (status == BRAZEN_OK)
        status = bz_source_parse((const char *)text->bytes.data, text->bytes.size, weights,
                                 (int)json_array_size(names), out, err);
    free(weights);
    if (status != BRAZEN_OK) return bz_unless_changed(engine->file, status, err);
    bz_add_source_file(*out, engine->file);
    if (!annotate(*out, engine->manifest))
        brazen_graph_fail(*out, BRAZEN_OUT_OF_MEMORY, "out of memory");
    status = attach_calibration(engine, *out, err);
    if (status == BRAZEN_OK) return BRAZEN_OK;
    brazen_graph_destroy(*out);
    *out = NULL;
    return status;
}
