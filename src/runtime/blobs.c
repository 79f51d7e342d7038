#include "runtime/blobs.h"

#include "base/hash.h"
#include "base/number.h"
#include "runtime/manifest.h"

#include <inttypes.h>
#include <string.h>

// A larger file is checked blob by blob on first use, so that a run never reads the source's
// weights or another device's.
#define CHECKED_WHOLE_BYTES ((size_t)512 << 20)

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

brazen_status bz_index_blobs(bz_blob_store *store, bz_bytes file, bool is_mapped,
                             const json_t *list, int64_t end, brazen_error *err) {
    store->in_file = BZ_NEW(&store->arena, bz_blob, json_array_size(list));
    if (!store->in_file) return bz_out_of_memory(err);
    int64_t reached = BZ_ENGINE_HEADER_BYTES;
    for (size_t i = 0; i < json_array_size(list); i++) {
        bz_blob *blob = &store->in_file[store->count_in_file++];
        json_int_t offset, size;
        if (json_unpack(json_array_get(list, i), "[sII]", &blob->name, &offset, &size) != 0 ||
            offset < 0 || offset > end || size < 0 || size > end - offset)
            return bz_damaged(err, "blob %zu lies outside the file", i);
        BZ_TRY(check_padding(file, reached, offset, err));
        reached = offset + size;
        blob->is_mapped = is_mapped;
        blob->bytes = (bz_bytes){file.data + offset, (size_t)size};
        if (file.size <= CHECKED_WHOLE_BYTES) BZ_TRY(check_blob(blob, err));
        if (blob->checked && is_mapped) bz_drop_pages(blob->bytes); // a run needs few of them
        if (!bz_dict_set(&store->arena, &store->by_name, blob->name, blob))
            return bz_out_of_memory(err);
    }
    return check_padding(file, reached, end, err);
}

brazen_status bz_borrow_blob(bz_blob_store *store, const char *name, bz_bytes bytes,
                             brazen_error *err) {
    bz_blob *blob = BZ_NEW(&store->arena, bz_blob, 1);
    if (!blob) return bz_out_of_memory(err);
    *blob = (bz_blob){.name = bz_strdup(&store->arena, name), .bytes = bytes, .checked = true};
    return blob->name && bz_dict_set(&store->arena, &store->by_name, blob->name, blob)
               ? BRAZEN_OK
               : bz_out_of_memory(err);
}

void bz_free_blob_store(bz_blob_store *store) {
    bz_arena_free(&store->arena);
    *store = (bz_blob_store){0};
}

bz_blob *bz_find_blob(const bz_blob_store *store, const char *name) {
    bz_blob *blob = NULL;
    for (; store && !blob; store = store->parent) blob = bz_dict_get(&store->by_name, name);
    return blob;
}

brazen_status bz_read_blob(const bz_blob_store *store, const json_t *name, const bz_blob **out,
                           brazen_error *err) {
    bz_blob *blob = json_is_string(name) ? bz_find_blob(store, json_string_value(name)) : NULL;
    if (!blob) return bz_damaged(err, "it names a blob that it does not have");
    *out = blob;
    return check_blob(blob, err);
}

bool bz_blobs_are_intact(const bz_blob_store *store) {
    for (size_t i = 0; i < store->count_in_file; i++) {
        const bz_blob *blob = &store->in_file[i];
        if (blob->checked && !matches_its_name(blob)) return false;
        bz_drop_pages(blob->bytes);
    }
    return true;
}
