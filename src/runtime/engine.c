#include "runtime/engine.h"

#include "base/number.h"
#include "base/threads.h"
#include "runtime/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(bz_engine_header) == 64, "the header has no padding");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "engine files are little-endian");

// A larger file is checked blob by blob on first use, so that a run never reads the source's
// weights or another device's.
#define CHECKED_WHOLE_BYTES ((size_t)512 << 20)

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

static bool matches_its_name(const bz_blob *blob) {
    const bz_hash hash = bz_hash_bytes(blob->bytes.data, blob->bytes.size);
    return strcmp(bz_hash_hex(hash).text, blob->name) == 0;
}

static brazen_status check_blob(bz_blob *blob, brazen_error *err) {
    if (blob->checked) return BRAZEN_OK;
    if (!matches_its_name(blob))
        return bz_damaged(err,
                          "%zu bytes of weights or code fail their checksum; copy or build it "
                          "again",
                          blob->bytes.size);
    blob->checked = true;
    return BRAZEN_OK;
}

// Blobs follow one another with only zeros between, so that no byte escapes every check.
static brazen_status check_padding(bz_bytes file, int64_t from, int64_t to, brazen_error *err) {
    if (to != bz_round_up(from, BZ_BUFFER_ALIGNMENT))
        return bz_damaged(err, "a blob is out of place");
    if (file.size > CHECKED_WHOLE_BYTES) return BRAZEN_OK;
    for (int64_t i = from; i < to; i++)
        if (file.data[i]) return bz_damaged(err, "byte %" PRId64 " should be zero", i);
    return BRAZEN_OK;
}

static brazen_status read_blobs(brazen_engine *engine, int64_t manifest_offset, brazen_error *err) {
    const json_t *list = json_object_get(engine->manifest, "blobs");
    bz_blob *blobs = BZ_NEW(&engine->arena, bz_blob, json_array_size(list));
    if (!blobs) return bz_out_of_memory(err);
    int64_t end = sizeof(bz_engine_header);
    for (size_t i = 0; i < json_array_size(list); i++) {
        bz_blob *blob = &blobs[i];
        json_int_t offset, size;
        if (json_unpack(json_array_get(list, i), "[sII]", &blob->name, &offset, &size) != 0 ||
            offset < 0 || offset > manifest_offset || size < 0 || size > manifest_offset - offset)
            return bz_damaged(err, "blob %zu lies outside the file", i);
        BZ_TRY(check_padding(engine->file, end, offset, err));
        end = offset + size;
        blob->is_mapped = engine->is_mapped;
        blob->bytes = (bz_bytes){engine->file.data + offset, (size_t)size};
        if (engine->file.size <= CHECKED_WHOLE_BYTES) BZ_TRY(check_blob(blob, err));
        if (blob->checked && blob->is_mapped) bz_drop_pages(blob->bytes); // a run needs few of them
        if (!bz_table_set(&engine->arena, &engine->blobs, blob->name, blob))
            return bz_out_of_memory(err);
    }
    return check_padding(engine->file, end, manifest_offset, err);
}

static brazen_status read_plans(brazen_engine *engine, brazen_error *err) {
    const json_t *list = json_object_get(engine->manifest, "plans");
    bz_stored_plan *plans = BZ_NEW(&engine->arena, bz_stored_plan, json_array_size(list));
    if (!plans) return bz_out_of_memory(err);
    for (size_t i = 0; i < json_array_size(list); i++)
        BZ_TRY(bz_parse_plan_head(json_array_get(list, i), &engine->arena, &plans[i], err));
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
    BZ_TRY(read_blobs(engine, (int64_t)header.manifest_offset, err));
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
    if (read_header(engine->file, &header, NULL) != BRAZEN_OK ||
        !bz_same_hash(header.manifest_hash, engine->identity))
        return false;
    const json_t *list = json_object_get(engine->manifest, "blobs");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const bz_blob *blob =
            bz_find_blob(engine, json_string_value(json_array_get(json_array_get(list, i), 0)));
        if (blob->checked && !matches_its_name(blob)) return false;
        bz_drop_pages(blob->bytes);
    }
    return true;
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

typedef struct {
    const bz_bytes *memory;
    bz_blob *blobs;
    bz_hash_text *names;
} naming;

static void name_blob(void *job, int64_t i) {
    const naming *n = job;
    n->names[i] = bz_hash_hex(bz_hash_bytes(n->memory[i].data, n->memory[i].size));
    n->blobs[i] = (bz_blob){n->names[i].text, n->memory[i], .checked = true};
}

brazen_status bz_engine_of_blobs(const bz_bytes *memory, int count, brazen_engine **out,
                                 brazen_error *err) {
    *out = NULL;
    brazen_engine *engine = calloc(1, sizeof *engine);
    if (!engine) return bz_out_of_memory(err);
    bz_blob *blobs = BZ_NEW(&engine->arena, bz_blob, count);
    bz_hash_text *names = BZ_NEW(&engine->arena, bz_hash_text, count);
    if (!blobs || !names) return hand_over(engine, bz_out_of_memory(err), out);
    bz_parallel_for(bz_threads_if(count > 16), count, name_blob, &(naming){memory, blobs, names});
    for (int i = 0; i < count; i++)
        if (!bz_table_set(&engine->arena, &engine->blobs, blobs[i].name, &blobs[i]))
            return hand_over(engine, bz_out_of_memory(err), out);
    return hand_over(engine, BRAZEN_OK, out);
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

void brazen_engine_destroy(brazen_engine *engine) {
    while (engine) {
        brazen_engine *parent = engine->owns_parent ? engine->parent : NULL;
        bz_drop_idle_programs(engine);
        free(engine->description);
        json_decref(engine->manifest);
        if (engine->is_mapped) bz_unmap_file(&engine->file);
        bz_arena_free(&engine->arena);
        free(engine);
        engine = parent;
    }
}

bz_blob *bz_find_blob(const brazen_engine *engine, const char *name) {
    bz_blob *blob = NULL;
    for (; engine && !blob; engine = engine->parent) blob = bz_table_get(&engine->blobs, name);
    return blob;
}

brazen_status bz_read_blob(const brazen_engine *engine, const json_t *name, const bz_blob **out,
                           brazen_error *err) {
    bz_blob *blob = json_is_string(name) ? bz_find_blob(engine, json_string_value(name)) : NULL;
    if (!blob) return bz_damaged(err, "it names a blob that it does not have");
    *out = blob;
    return check_blob(blob, err);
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
