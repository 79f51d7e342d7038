#include "runtime/engine.h"

#include "runtime/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(bz_engine_header) == BZ_ENGINE_HEADER_BYTES, "the header has no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "engine files are little-endian");

static brazen_status read_header(bz_bytes file, bz_engine_header *header, brazen_error *err) {
    if (!bz_is_engine(file)) {
        const char *kind = bz_foreign_file_kind(file);
        return bz_fail(err, BRAZEN_BAD_FILE, "the file is %s",
                       kind ? kind : "not a Brazen engine: `brazen build` makes one from a model");
    }
    if (file.size < sizeof *header)
        return bz_fail(err, BRAZEN_BAD_FILE, "the engine is truncated: it has only %zu bytes",
                       file.size);
    memcpy(header, file.data, sizeof *header);
    if (header->format > BZ_ENGINE_FORMAT)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "the engine has format %" PRIu32 ", newer than the format %d that Brazen %s "
                       "reads: upgrade Brazen, or build the engine again",
                       header->format, BZ_ENGINE_FORMAT, BRAZEN_VERSION);
    if (bz_hash_bytes(header, offsetof(bz_engine_header, header_hash)).low != header->header_hash)
        return bz_damaged(err, "its header fails its checksum");
    if (file.size < header->file_size)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "the engine is truncated: it has %zu of its %" PRIu64 " bytes", file.size,
                       header->file_size);
    if (file.size > header->file_size)
        return bz_damaged(err, "it has %zu bytes, expected %" PRIu64, file.size, header->file_size);
    if (header->manifest_offset < sizeof *header || header->manifest_offset > file.size ||
        header->manifest_size != file.size - header->manifest_offset ||
        header->manifest_size > INT_MAX)
        return bz_damaged(err, "its manifest is not at its end");
    return BRAZEN_OK;
}

static brazen_status read_plans(brazen_engine *engine, brazen_error *err) {
    const json_t *list = json_object_get(engine->manifest, "plans");
    bz_plan *plans = BZ_NEW(&engine->arena, bz_plan, json_array_size(list));
    if (!plans) return bz_out_of_memory(err);
    for (size_t i = 0; i < json_array_size(list); i++)
        BZ_TRY(bz_parse_plan_entry(json_array_get(list, i), &engine->arena, &plans[i], err));
    engine->plans = plans;
    engine->plan_count = (int)json_array_size(list);
    return BRAZEN_OK;
}

static brazen_status read_engine(brazen_engine *engine, brazen_error *err) {
    bz_engine_header header;
    BZ_TRY(read_header(engine->file, &header, err));
    const bz_bytes text = {engine->file.data + header.manifest_offset, header.manifest_size};
    engine->identity = bz_hash_bytes(text.data, text.size);
    if (!bz_same_hash(engine->identity, header.manifest_hash))
        return bz_damaged(err, "its manifest fails its checksum");
    BZ_TRY(bz_parse_stored_json(text, "its manifest", &engine->manifest, err));
    const json_t *blobs = json_object_get(engine->manifest, "blobs");
    BZ_TRY(bz_index_blobs(&engine->blobs, engine->file, engine->is_mapped, blobs,
                          (int64_t)header.manifest_offset, err));
    BZ_TRY(bz_parse_ports(json_object_get(engine->manifest, "inputs"), true, &engine->arena,
                          &engine->inputs, &engine->input_count, err));
    const json_t *options = json_object_get(engine->manifest, "options");
    BZ_TRY(bz_parse_names(json_object_get(options, "outputs"), &engine->arena, &engine->selection,
                          err));
    return read_plans(engine, err);
}

// Whether all that has been checked would pass again.
static bool is_intact(const void *user) {
    const brazen_engine *engine = user;
    bz_engine_header header;
    return read_header(engine->file, &header, NULL) == BRAZEN_OK &&
           bz_same_hash(header.manifest_hash, engine->identity) &&
           bz_blobs_are_intact(&engine->blobs);
}

brazen_status bz_unless_engine_changed(const brazen_engine *engine, brazen_status status,
                                       brazen_error *err) {
    for (; engine; engine = engine->parent) status = bz_unless_changed(engine->file, status, err);
    return status;
}

static brazen_status hand_over(brazen_engine *engine, brazen_status status, brazen_engine **out) {
    if (status == BRAZEN_OK) *out = engine;
    else brazen_engine_destroy(engine);
    return status;
}

brazen_status bz_engine_adopt(bz_bytes mapping, const char *path, brazen_engine *parent,
                              brazen_engine **out, brazen_error *err) {
    *out = NULL;
    brazen_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        bz_unmap_file(&mapping);
        return bz_out_of_memory(err);
    }
    engine->file = mapping;
    engine->is_mapped = true;
    engine->parent = parent;
    engine->blobs.parent = parent ? &parent->blobs : NULL;
    engine->path = path ? bz_strdup(&engine->arena, path) : NULL;
    const brazen_status status =
        path && !engine->path ? bz_out_of_memory(err) : read_engine(engine, err);
    if (status != BRAZEN_OK && path) bz_write_error_prefix(err, "'%s'", path);
    if (status == BRAZEN_OK) bz_settle_doubts_with(mapping, is_intact, engine);
    return hand_over(engine, bz_unless_changed(mapping, status, err), out);
}

brazen_status brazen_engine_open(const char *path, brazen_engine **out, brazen_error *err) {
    *out = NULL;
    if (!path) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the engine's path is NULL");
    bz_bytes file;
    BZ_TRY(bz_map_file(path, &file, err));
    return bz_engine_adopt(file, path, NULL, out, err);
}

brazen_status brazen_engine_load(const void *bytes, size_t size, brazen_engine **out,
                                 brazen_error *err) {
    *out = NULL;
    if (!bytes && size) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the engine's bytes are NULL");
    brazen_engine *engine = calloc(1, sizeof *engine);
    if (!engine) return bz_out_of_memory(err);
    if (!bytes || (uintptr_t)bytes % 16) bytes = bz_copy(&engine->arena, bytes, size);
    engine->file = (bz_bytes){bytes, size};
    return hand_over(engine, bytes ? read_engine(engine, err) : bz_out_of_memory(err), out);
}

brazen_status brazen_engine_save(const brazen_engine *engine, const char *path, brazen_error *err) {
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    fwrite(engine->file.data, 1, engine->file.size, file.stream);
    brazen_status status = bz_unless_changed(engine->file, BRAZEN_OK, err);
    if (status == BRAZEN_OK) status = bz_commit_file(&file, err);
    bz_abandon_file(&file);
    return status;
}

void bz_close_engine_file(brazen_engine *engine) {
    bz_free_blob_store(&engine->blobs);
    if (engine->is_mapped) bz_unmap_file(&engine->file);
}

// NOLINTNEXTLINE(misc-no-recursion): a first plan has none of its own
void brazen_engine_destroy(brazen_engine *engine) {
    if (!engine) return;
    bz_drop_idle_programs(engine);
    for (bz_first_plan *first = engine->first_plans; first; first = first->next)
        brazen_engine_destroy(first->file);
    free(engine->description);
    bz_close_engine_file(engine);
    json_decref(engine->manifest);
    bz_arena_free(&engine->arena);
    free(engine);
}

const json_t *bz_engine_annotation(const brazen_engine *engine, const char *key) {
    return json_object_get(json_object_get(engine->manifest, "annotations"), key);
}

bool bz_engine_has_source(const brazen_engine *engine) {
    return json_object_get(engine->manifest, "source") != NULL;
}

int brazen_engine_input_count(const brazen_engine *engine) { return engine->input_count; }

const brazen_tensor *brazen_engine_input(const brazen_engine *engine, int index) {
    return index >= 0 && index < engine->input_count ? &engine->inputs[index] : NULL;
}
