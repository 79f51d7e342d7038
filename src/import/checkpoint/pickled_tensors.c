// Finds the tensors among pickled objects: PyTorch's, and NumPy's arrays.
#include "base/shape.h"
#include "import/checkpoint/formats.h"

#include <inttypes.h>
#include <string.h>

// Objects may be shared, so a small file can describe a vast tree.
enum { MAX_DEPTH = 64, MAX_VISITS = 1 << 22, MAX_TENSORS = 1 << 18, MAX_NAME = 1024 };

typedef struct {
    bz_checkpoint *checkpoint;
    const bz_torch_records *records;
    brazen_error *err;
    int visits;
    char name[MAX_NAME];
} walk;

static const struct {
    const char *torch_name, *numpy_name;
    brazen_dtype dtype;
    size_t size;
} types[] = {
    {"FloatStorage", "f4", BRAZEN_F32, 4},   {"HalfStorage", "f2", BRAZEN_F16, 2},
    {"BFloat16Storage", "", BRAZEN_BF16, 2}, {"DoubleStorage", "f8", BRAZEN_F64, 8},
    {"LongStorage", "i8", BRAZEN_I64, 8},    {"IntStorage", "i4", BRAZEN_I32, 4},
    {"ShortStorage", "i2", BRAZEN_I16, 2},   {"CharStorage", "i1", BRAZEN_I8, 1},
    {"ByteStorage", "u1", BRAZEN_U8, 1},     {"UntypedStorage", "", BRAZEN_U8, 1},
    {"BoolStorage", "b1", BRAZEN_BOOL, 1},   {"uint16", "u2", BRAZEN_U16, 2},
    {"uint32", "u4", BRAZEN_U32, 4},         {"uint64", "u8", BRAZEN_U64, 8},
    {"ComplexFloatStorage", "", 0, 8},       {"ComplexDoubleStorage", "", 0, 16},
};

static const char *last_part(const bz_pickled *global) {
    return global && global->name ? strrchr(global->name, '.') + 1 : "?";
}

brazen_dtype bz_torch_dtype(const bz_pickled *global, size_t *size) {
    *size = 0;
    for (int i = 0; i < BZ_COUNT(types); i++) {
        if (strcmp(last_part(global), types[i].torch_name) != 0) continue;
        *size = types[i].size;
        return types[i].dtype;
    }
    return 0;
}

const char *bz_storage_key(bz_arena *arena, const bz_pickled *key) {
    if (bz_pickled_is(key, BZ_PICKLED_INT)) return bz_format(arena, "%" PRId64, key->integer);
    if (!bz_pickled_is(key, BZ_PICKLED_STRING) || key->bytes.size > 64) return NULL;
    return bz_copy(arena, key->bytes.data, key->bytes.size);
}

static brazen_status malformed(walk *w) {
    return bz_fail(w->err, BRAZEN_BAD_FILE, "its description is damaged");
}

static brazen_status read_integer(walk *w, const bz_pickled *object, int64_t *out) {
    if (!bz_pickled_is(object, BZ_PICKLED_INT)) return malformed(w);
    *out = object->integer;
    return BRAZEN_OK;
}

static brazen_status read_sizes(walk *w, const bz_pickled *tuple, brazen_shape *out) {
    if (bz_pickled_calls(tuple, "torch.Size")) tuple = bz_pickled_item(tuple->arguments, 0);
    if (!bz_pickled_is(tuple, BZ_PICKLED_LIST)) return malformed(w);
    if (tuple->items.count > BRAZEN_MAX_RANK)
        return bz_fail(w->err, BRAZEN_UNSUPPORTED, "it has more than %d axes", BRAZEN_MAX_RANK);
    *out = (brazen_shape){.rank = tuple->items.count};
    for (int i = 0; i < out->rank; i++)
        BZ_TRY(read_integer(w, tuple->items.items[i], &out->dims[i]));
    return BRAZEN_OK;
}

// ---- PyTorch ----

// The id is ("storage", type, key, location, count[, None or (view key, offset, count)]).
static brazen_status find_storage(walk *w, const bz_pickled *id, size_t element, bz_bytes *out) {
    const char *key = bz_storage_key(&w->checkpoint->arena, bz_pickled_item(id, 2));
    const bz_bytes *storage = key ? bz_dict_get(&w->records->storages, key) : NULL;
    if (!storage) return bz_fail(w->err, BRAZEN_BAD_FILE, "its data is not in the file");
    *out = *storage;
    const bz_pickled *view = bz_pickled_item(id, 5);
    if (!bz_pickled_is(view, BZ_PICKLED_LIST) || !element) return BRAZEN_OK;
    int64_t offset;
    bz_bytes skipped;
    BZ_TRY(read_integer(w, bz_pickled_item(view, 1), &offset));
    if ((uint64_t)offset > out->size) return malformed(w);
    return bz_take_bytes(out, (uint64_t)offset * element, &skipped, w->err);
}

// The arguments are (storage, offset, sizes, strides, requires_grad, hooks[, type][, flags]).
static brazen_status read_torch_tensor(walk *w, const bz_pickled *call, bz_stored_tensor *out) {
    const bz_pickled *arguments = call->arguments, *persistent = bz_pickled_item(arguments, 0);
    if (!bz_pickled_is(persistent, BZ_PICKLED_PERSISTENT))
        return bz_fail(w->err, BRAZEN_UNSUPPORTED,
                       "it was written by pickle.dump; write the file with torch.save");
    const bool typed = bz_pickled_calls(call, "torch._utils._rebuild_tensor_v3");
    const bz_pickled *type =
        typed ? bz_pickled_item(arguments, 6) : bz_pickled_item(persistent->arguments, 1);
    size_t element;
    out->dtype = bz_torch_dtype(type, &element);
    out->type_name = last_part(type);
    out->big_endian = w->records->big_endian;
    const bz_pickled *flags = bz_pickled_item(arguments, typed ? 7 : 6);
    if (bz_pickled_get(flags, "neg")) out->dtype = 0, out->type_name = "a lazily negated view";

    int64_t offset;
    brazen_shape strides;
    bz_bytes storage;
    BZ_TRY(read_integer(w, bz_pickled_item(arguments, 1), &offset));
    BZ_TRY(read_sizes(w, bz_pickled_item(arguments, 2), &out->shape));
    BZ_TRY(read_sizes(w, bz_pickled_item(arguments, 3), &strides));
    if (strides.rank != out->shape.rank) return malformed(w);
    memcpy(out->strides, strides.dims, sizeof out->strides);
    BZ_TRY(find_storage(w, persistent->arguments, element, &storage));
    return bz_place_tensor(out, storage, offset, w->err);
}

// The tensor inside a parameter; NULL for any other object.
static bz_pickled *wrapped_tensor(const bz_pickled *object) {
    if (bz_pickled_calls(object, "torch._utils._rebuild_parameter") ||
        bz_pickled_calls(object, "torch._utils._rebuild_parameter_with_state"))
        return bz_pickled_item(object->arguments, 0);
    if (!bz_pickled_calls(object, "torch.nn.parameter.Parameter")) return NULL;
    return bz_pickled_item(object->arguments->items.count ? object->arguments : object->state, 0);
}

// ---- NumPy ----

static bool calls_numpy(const bz_pickled *object, const char *function) {
    return object->kind == BZ_PICKLED_CALL && object->callee->name &&
           strncmp(object->callee->name, "numpy.", 6) == 0 &&
           strcmp(last_part(object->callee), function) == 0;
}

// Protocol 2 has no bytes. It writes a call that encodes text, itself in UTF-8, as Latin-1.
static brazen_status read_bytes(walk *w, bz_pickled *object, bz_bytes *out) {
    if (!object) return malformed(w);
    const bz_pickled *text = bz_pickled_item(object->arguments, 0);
    if (!object->bytes.data && text && bz_pickled_calls(object, "_codecs.encode")) {
        const bz_bytes utf8 = text->bytes;
        if (utf8.size > w->checkpoint->copy_allowance) return malformed(w);
        w->checkpoint->copy_allowance -= utf8.size;
        uint8_t *bytes = bz_alloc(&w->checkpoint->arena, utf8.size, 1);
        if (!bytes) return bz_out_of_memory(w->err);
        object->bytes.data = bytes;
        for (size_t i = 0; i < utf8.size; i++) {
            uint8_t byte = utf8.data[i];
            if (byte >= 0x80 && ++i < utf8.size) byte = (uint8_t)(byte << 6 | (utf8.data[i] & 63));
            bytes[object->bytes.size++] = byte;
        }
    }
    *out = object->bytes;
    return BRAZEN_OK;
}

// `order` lists the axes from the slowest in memory to the fastest.
static brazen_status place_array(walk *w, const bz_pickled *type, bz_pickled *data,
                                 brazen_shape order, bz_stored_tensor *out) {
    if (!type || !calls_numpy(type, "dtype")) return malformed(w);
    const bz_pickled *code = bz_pickled_item(type->arguments, 0);
    for (int i = 0; i < BZ_COUNT(types); i++)
        if (*types[i].numpy_name && bz_pickled_equals(code, types[i].numpy_name))
            out->dtype = types[i].dtype;
    out->type_name = out->dtype ? brazen_dtype_name(out->dtype) : "no real number";
    out->big_endian = bz_pickled_equals(bz_pickled_item(type->state, 1), ">");
    BZ_TRY(bz_check_shape(out->shape, w->err));
    bz_set_dense_strides(out);
    const bz_stored_tensor stored = *out;
    unsigned seen = 0;
    for (int i = 0; i < order.rank; i++) {
        const int64_t axis = order.dims[i];
        if (order.rank != stored.shape.rank || axis < 0 || axis >= order.rank || seen >> axis & 1)
            return malformed(w);
        seen |= 1U << axis;
        out->shape.dims[axis] = stored.shape.dims[i];
        out->strides[axis] = stored.strides[i];
    }
    bz_bytes bytes;
    BZ_TRY(read_bytes(w, data, &bytes));
    return bz_place_tensor(out, bytes, 0, w->err);
}

static brazen_status read_array(walk *w, const bz_pickled *call, bz_stored_tensor *out) {
    const bz_pickled *arguments = call->arguments, *state = call->state;
    brazen_shape order = {0};
    if (calls_numpy(call, "scalar"))
        return place_array(w, bz_pickled_item(arguments, 0), bz_pickled_item(arguments, 1), order,
                           out);
    // The state is (version, shape, type, is_fortran, data). Protocol 5 has the arguments
    // (data, type, shape, order letter[, axis order]) instead.
    const bz_pickled *flag = bz_pickled_item(state ? state : arguments, 3);
    BZ_TRY(read_sizes(w, state ? bz_pickled_item(state, 1) : bz_pickled_item(arguments, 2),
                      &out->shape));
    if (bz_pickled_equals(flag, "K")) {
        BZ_TRY(read_sizes(w, bz_pickled_item(arguments, 4), &order));
    } else if (bz_pickled_equals(flag, "F") || (flag && flag->integer)) {
        const brazen_shape shape = out->shape;
        for (order.rank = 0; order.rank < shape.rank; order.rank++) {
            order.dims[order.rank] = shape.rank - 1 - order.rank;
            out->shape.dims[order.rank] = shape.dims[order.dims[order.rank]];
        }
    }
    return state ? place_array(w, bz_pickled_item(state, 2), bz_pickled_item(state, 4), order, out)
                 : place_array(w, bz_pickled_item(arguments, 1), bz_pickled_item(arguments, 0),
                               order, out);
}

// ---- Containers ----

// Leaves `out->type_name` NULL for an object that is no tensor.
static brazen_status read_tensor(walk *w, const bz_pickled *object, bz_stored_tensor *out) {
    if (wrapped_tensor(object)) object = wrapped_tensor(object);
    if (bz_pickled_calls(object, "torch._utils._rebuild_tensor") ||
        bz_pickled_calls(object, "torch._utils._rebuild_tensor_v2") ||
        bz_pickled_calls(object, "torch._utils._rebuild_tensor_v3"))
        return read_torch_tensor(w, object, out);
    if (calls_numpy(object, "_reconstruct") || calls_numpy(object, "_frombuffer") ||
        calls_numpy(object, "scalar"))
        return read_array(w, object, out);
    if (bz_pickled_calls(object, "torch._utils._rebuild_qtensor"))
        out->type_name = "a quantized tensor";
    if (object->kind == BZ_PICKLED_PERSISTENT && w->records->tensors.count) {
        const char *key = bz_storage_key(&w->checkpoint->arena, object->arguments);
        const bz_stored_tensor *tensor = key ? bz_dict_get(&w->records->tensors, key) : NULL;
        if (tensor) *out = *tensor;
    }
    return BRAZEN_OK;
}

// The first `group` characters of the walk's name are the tensor's group.
static brazen_status add_tensor(walk *w, bz_stored_tensor tensor, int group) {
    bz_checkpoint *checkpoint = w->checkpoint;
    if (checkpoint->tensors.count == MAX_TENSORS)
        return bz_fail(w->err, BRAZEN_BAD_FILE, "it holds more than %d tensors", MAX_TENSORS);
    tensor.name = bz_strdup(&checkpoint->arena, w->name);
    tensor.group = bz_copy(&checkpoint->arena, w->name, (size_t)group);
    bz_stored_tensor *slot = BZ_PUSH(&checkpoint->arena, &checkpoint->tensors);
    if (!tensor.name || !tensor.group || !slot) return bz_out_of_memory(w->err);
    tensor.key = tensor.name + group + (group && tensor.name[group]);
    *slot = tensor;
    return BRAZEN_OK;
}

// How deep the walk is, how long its name is, and how much of that names the group.
typedef struct {
    int depth, length, group;
} place;

static brazen_status visit(walk *w, bz_pickled *object, place at);

// Entries whose keys are neither text nor numbers, or are endless, can hold no weights.
static brazen_status visit_child(walk *w, const bz_pickled *key, bz_pickled *child, place at) {
    if (++w->visits > MAX_VISITS)
        return bz_fail(w->err, BRAZEN_BAD_FILE,
                       "it holds millions of objects; save the state dict alone");
    char *end = w->name + at.length;
    const size_t room = (size_t)(MAX_NAME - at.length);
    const char *dot = at.length ? "." : "";
    int added = MAX_NAME;
    if (key->kind == BZ_PICKLED_INT) added = snprintf(end, room, "%s%" PRId64, dot, key->integer);
    if (key->kind == BZ_PICKLED_STRING && key->bytes.size < MAX_NAME)
        added = snprintf(end, room, "%s%.*s", dot, (int)key->bytes.size, key->bytes.data);
    if (added >= (int)room) return BRAZEN_OK;
    return visit(w, child, (place){at.depth + 1, at.length + added, at.group});
}

static brazen_status visit_entries(walk *w, const bz_pickled *dict, place at) {
    for (int i = 0; dict && i < dict->entries.count; i += 2)
        BZ_TRY(visit_child(w, dict->entries.items[i], dict->entries.items[i + 1], at));
    return BRAZEN_OK;
}

static brazen_status add_module(walk *w, bz_stored_module module) {
    bz_checkpoint *checkpoint = w->checkpoint;
    if (checkpoint->modules.count == MAX_TENSORS)
        return bz_fail(w->err, BRAZEN_BAD_FILE, "it holds more than %d modules", MAX_TENSORS);
    bz_stored_module *slot = module.name ? BZ_PUSH(&checkpoint->arena, &checkpoint->modules) : NULL;
    if (!slot) return bz_out_of_memory(w->err);
    *slot = module;
    return BRAZEN_OK;
}

// A state dict lists its modules in this attribute, also those that have no tensors.
static brazen_status add_listed_modules(walk *w, const bz_pickled *dict, place at) {
    const bz_pickled *listed = bz_pickled_get(dict->state, "_metadata");
    for (int i = 0; listed && i < listed->entries.count; i += 2) {
        const bz_bytes key = listed->entries.items[i]->bytes;
        if (key.size >= MAX_NAME) continue;
        const char *name = bz_format(&w->checkpoint->arena, "%.*s%s%.*s", at.length, w->name,
                                     at.length && key.size ? "." : "", (int)key.size,
                                     key.size ? (const char *)key.data : "");
        BZ_TRY(add_module(w, (bz_stored_module){name}));
    }
    return BRAZEN_OK;
}

// torch.save's older format gives a module's class as the id ("module", class, file, source).
static const char *class_of(const bz_pickled *object) {
    const bz_pickled *class = object->callee;
    if (bz_pickled_is(class, BZ_PICKLED_PERSISTENT)) class = bz_pickled_item(class->arguments, 1);
    return class && class->name ? class->name : "?";
}

// A whole pickled nn.Module gives what its state dict would: its children stay in its group.
static brazen_status visit_module(walk *w, const bz_pickled *module, place at) {
    const char *name = bz_copy(&w->checkpoint->arena, w->name, (size_t)at.length);
    BZ_TRY(add_module(w, (bz_stored_module){name, class_of(module), module->state}));
    BZ_TRY(visit_entries(w, bz_pickled_get(module->state, "_parameters"), at));
    BZ_TRY(visit_entries(w, bz_pickled_get(module->state, "_buffers"), at));
    return visit_entries(w, bz_pickled_get(module->state, "_modules"), at);
}

static brazen_status visit_children(walk *w, const bz_pickled *object, place at) {
    if (object->state) w->visits += object->state->entries.count;
    if (bz_pickled_get(object->state, "_modules")) return visit_module(w, object, at);
    BZ_TRY(add_listed_modules(w, object, at));
    at.group = at.length;
    for (int i = 0; i < object->items.count; i++)
        BZ_TRY(visit_child(w, &(bz_pickled){.kind = BZ_PICKLED_INT, .integer = i},
                           object->items.items[i], at));
    return visit_entries(w, object, at);
}

static brazen_status visit(walk *w, bz_pickled *object, place at) {
    if (object->visiting) return BRAZEN_OK;
    if (at.depth > MAX_DEPTH)
        return bz_fail(w->err, BRAZEN_BAD_FILE, "its containers are nested more than %d deep",
                       MAX_DEPTH);
    bz_stored_tensor tensor = {0};
    brazen_status status = read_tensor(w, object, &tensor);
    if (status != BRAZEN_OK) return bz_prefix(w->err, status, "tensor '%s'", w->name);
    if (tensor.type_name) return add_tensor(w, tensor, at.group);
    object->visiting = true;
    status = visit_children(w, object, at);
    object->visiting = false;
    return status;
}

brazen_status bz_collect_tensors(bz_checkpoint *checkpoint, bz_pickled *root,
                                 const bz_torch_records *records, brazen_error *err) {
    checkpoint->root = root;
    walk w = {.checkpoint = checkpoint, .records = records, .err = err};
    return visit(&w, root, (place){0});
}
