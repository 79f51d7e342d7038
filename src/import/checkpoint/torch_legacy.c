// What torch.save wrote before PyTorch 1.6: a sequence of pickles, and before that a tar archive.
#include "import/checkpoint/formats.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    bz_arena *arena;
    brazen_error *err;
    bz_torch_records records;
    bz_dict types; // from a storage's key to its class
} reader;

static brazen_status damaged(reader *r, const char *part) {
    return bz_fail(r->err, BRAZEN_BAD_FILE, "its list of %s is damaged", part);
}

static brazen_status unpickle(reader *r, bz_bytes *rest, bz_pickled **out) {
    return bz_unpickle(r->arena, rest, out, NULL, r->err);
}

static brazen_status put(reader *r, bz_dict *table, const bz_pickled *key, void *value) {
    const char *text = bz_storage_key(r->arena, key);
    if (!text) return damaged(r, "storages");
    return value && bz_dict_set(r->arena, table, text, value) ? BRAZEN_OK
                                                              : bz_out_of_memory(r->err);
}

static void *get(reader *r, const bz_dict *table, const bz_pickled *key) {
    const char *text = bz_storage_key(r->arena, key);
    return text ? bz_dict_get(table, text) : NULL;
}

static brazen_status take_elements(reader *r, bz_bytes *rest, const bz_pickled *key, uint64_t count,
                                   bz_bytes *out) {
    size_t element;
    bz_torch_dtype(get(r, &r->types, key), &element);
    if (!element) return damaged(r, "storages");
    return bz_take_bytes(rest, count > rest->size ? UINT64_MAX : count * element, out, r->err);
}

// A count of elements, and then the elements.
static brazen_status take_storage(reader *r, bz_bytes *rest, const bz_pickled *key) {
    uint64_t count;
    bz_bytes storage;
    BZ_TRY(bz_take_number(rest, 8, &count, r->err));
    BZ_TRY(take_elements(r, rest, key, count, &storage));
    return put(r, &r->records.storages, key, bz_copy(r->arena, &storage, sizeof storage));
}

// ---- The sequence: magic number, version, system, object, storage keys, and the storages ----

static bool has_torch_magic(bz_bytes file) {
    static const char magic[] = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
    return memmem(file.data, file.size < 24 ? file.size : 24, magic, sizeof magic - 1);
}

static brazen_status read_sequence(reader *r, bz_bytes rest, bz_pickled **root) {
    bz_pickled *skipped, *keys;
    bz_pickled_list persistent = {0};
    for (int i = 0; i < 3; i++) BZ_TRY(unpickle(r, &rest, &skipped));
    BZ_TRY(bz_unpickle(r->arena, &rest, root, &persistent, r->err));
    BZ_TRY(unpickle(r, &rest, &keys));
    for (int i = 0; i < persistent.count; i++) {
        const bz_pickled *id = persistent.items[i]->arguments;
        if (bz_pickled_equals(bz_pickled_item(id, 0), "storage"))
            BZ_TRY(put(r, &r->types, bz_pickled_item(id, 2), bz_pickled_item(id, 1)));
    }
    for (int i = 0; i < keys->items.count; i++)
        BZ_TRY(take_storage(r, &rest, keys->items.items[i]));
    return BRAZEN_OK;
}

brazen_status bz_read_pickles(bz_checkpoint *checkpoint, bz_bytes file, brazen_error *err) {
    reader r = {.arena = &checkpoint->arena, .err = err};
    bz_pickled *root;
    BZ_TRY(has_torch_magic(file) ? read_sequence(&r, file, &root) : unpickle(&r, &file, &root));
    return bz_collect_tensors(checkpoint, root, &r.records, err);
}

// ---- The tar archive ----

static brazen_status find_member(reader *r, bz_bytes rest, const char *name, bz_bytes *out) {
    enum { BLOCK = 512, SIZE_AT = 124, SIZE_DIGITS = 12 };
    for (;;) {
        bz_bytes header, padding;
        BZ_TRY(bz_take_bytes(&rest, BLOCK, &header, r->err));
        if (!header.data[0])
            return bz_fail(r->err, BRAZEN_BAD_FILE,
                           "it is a tar archive that torch.save did not write; if a model is "
                           "packed inside, unpack it first");
        char octal[SIZE_DIGITS + 1] = "";
        memcpy(octal, header.data + SIZE_AT, SIZE_DIGITS);
        BZ_TRY(bz_take_bytes(&rest, strtoull(octal, NULL, 8), out, r->err));
        if (memcmp(header.data, name, strlen(name) + 1) == 0) return BRAZEN_OK;
        BZ_TRY(bz_take_bytes(&rest, -out->size % BLOCK, &padding, r->err));
    }
}

// A view is (key, parent's key, offset, count).
static brazen_status add_view(reader *r, const bz_pickled *view) {
    const bz_pickled *key = bz_pickled_item(view, 0), *parent = bz_pickled_item(view, 1);
    const bz_bytes *whole = get(r, &r->records.storages, parent);
    if (!whole || !bz_pickled_is(bz_pickled_item(view, 2), BZ_PICKLED_INT))
        return damaged(r, "storages");
    bz_bytes rest = *whole, skipped;
    BZ_TRY(take_elements(r, &rest, parent, (uint64_t)view->items.items[2]->integer, &skipped));
    BZ_TRY(put(r, &r->types, key, get(r, &r->types, parent)));
    return put(r, &r->records.storages, key, bz_copy(r->arena, &rest, sizeof rest));
}

// A count; for each storage (key, location, class) and its data; a list of views.
static brazen_status read_storages(reader *r, bz_bytes rest) {
    bz_pickled *count, *record, *views;
    BZ_TRY(unpickle(r, &rest, &count));
    for (int64_t i = 0; i < count->integer; i++) {
        BZ_TRY(unpickle(r, &rest, &record));
        if (!bz_pickled_item(record, 2)) return damaged(r, "storages");
        BZ_TRY(put(r, &r->types, record->items.items[0], record->items.items[2]));
        BZ_TRY(take_storage(r, &rest, record->items.items[0]));
    }
    BZ_TRY(unpickle(r, &rest, &views));
    for (int i = 0; i < views->items.count; i++) BZ_TRY(add_view(r, views->items.items[i]));
    return BRAZEN_OK;
}

// (key, storage's key, class), and then as 8-byte numbers: the rank, sizes, strides and offset.
static brazen_status take_tensor(reader *r, bz_bytes *rest) {
    bz_pickled *record;
    uint64_t rank, offset;
    BZ_TRY(unpickle(r, rest, &record));
    BZ_TRY(bz_take_number(rest, 8, &rank, r->err));
    rank &= UINT32_MAX; // the upper half is padding, which is not always zero
    const bz_bytes *storage = get(r, &r->records.storages, bz_pickled_item(record, 1));
    const bz_pickled *type = get(r, &r->types, bz_pickled_item(record, 1));
    if (!storage || !type || rank > BRAZEN_MAX_RANK) return damaged(r, "tensors");
    size_t element;
    bz_stored_tensor tensor = {
        .dtype = bz_torch_dtype(type, &element), .type_name = type->name, .shape.rank = (int)rank};
    bz_bytes sizes, strides;
    BZ_TRY(bz_take_bytes(rest, 8 * rank, &sizes, r->err));
    BZ_TRY(bz_take_bytes(rest, 8 * rank, &strides, r->err));
    BZ_TRY(bz_take_number(rest, 8, &offset, r->err));
    memcpy(tensor.shape.dims, sizes.data, sizes.size);
    memcpy(tensor.strides, strides.data, strides.size);
    BZ_TRY(bz_place_tensor(&tensor, *storage, (int64_t)offset, r->err));
    return put(r, &r->records.tensors, bz_pickled_item(record, 0),
               bz_copy(r->arena, &tensor, sizeof tensor));
}

brazen_status bz_read_torch_tar(bz_checkpoint *checkpoint, bz_bytes file, brazen_error *err) {
    reader r = {.arena = &checkpoint->arena, .err = err};
    bz_bytes member;
    bz_pickled *count, *root;
    BZ_TRY(find_member(&r, file, "storages", &member));
    BZ_TRY(read_storages(&r, member));
    BZ_TRY(find_member(&r, file, "tensors", &member));
    BZ_TRY(unpickle(&r, &member, &count));
    for (int64_t i = 0; i < count->integer; i++) BZ_TRY(take_tensor(&r, &member));
    BZ_TRY(find_member(&r, file, "pickle", &member));
    BZ_TRY(unpickle(&r, &member, &root));
    return bz_collect_tensors(checkpoint, root, &r.records, err);
}
