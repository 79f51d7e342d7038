#include "import/checkpoint/pickle.h"

#include <stdlib.h>
#include <string.h>

// Far above any checkpoint's needs. These bound the memory that a small file can claim.
enum { MAX_STEPS = 1 << 22, MAX_MARKS = 1 << 14, MAX_GLOBAL_LENGTH = 512 };

enum {
    MARK = 0x28,
    EMPTY_TUPLE = 0x29,
    STOP = 0x2E,
    POP = 0x30,
    POP_MARK = 0x31,
    BINBYTES = 0x42,
    SHORT_BINBYTES = 0x43,
    BINFLOAT = 0x47,
    BININT = 0x4A,
    BININT1 = 0x4B,
    BININT2 = 0x4D,
    INT = 0x49,
    NONE = 0x4E,
    BINPERSID = 0x51,
    REDUCE = 0x52,
    BINSTRING = 0x54,
    SHORT_BINSTRING = 0x55,
    BINUNICODE = 0x58,
    EMPTY_LIST = 0x5D,
    APPEND = 0x61,
    BUILD = 0x62,
    GLOBAL = 0x63,
    APPENDS = 0x65,
    BINGET = 0x68,
    LONG_BINGET = 0x6A,
    BINPUT = 0x71,
    LONG_BINPUT = 0x72,
    SETITEM = 0x73,
    TUPLE = 0x74,
    SETITEMS = 0x75,
    EMPTY_DICT = 0x7D,
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8A,
    SHORT_BINUNICODE = 0x8C,
    BINUNICODE8 = 0x8D,
    BINBYTES8 = 0x8E,
    EMPTY_SET = 0x8F,
    ADDITEMS = 0x90,
    FROZENSET = 0x91,
    NEWOBJ_EX = 0x92,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
    BYTEARRAY8 = 0x96,
};

typedef struct {
    bz_arena *arena;
    bz_bytes *rest;
    bz_pickled_list *persistent;
    brazen_error *err;
    bz_arena scratch; // holds the three below
    bz_pickled_list memo;
    bz_pickled_list stack; // has room for one item a step, and `marks` for MAX_MARKS
    BZ_LIST(int) marks;
} machine;

brazen_status bz_take_bytes(bz_bytes *rest, uint64_t size, bz_bytes *taken, brazen_error *err) {
    if (size > rest->size)
        return bz_fail(err, BRAZEN_BAD_FILE, "the file is cut short; copy or download it again");
    *taken = (bz_bytes){rest->data, size};
    *rest = (bz_bytes){rest->data + size, rest->size - size};
    return BRAZEN_OK;
}

brazen_status bz_take_number(bz_bytes *rest, int size, uint64_t *number, brazen_error *err) {
    bz_bytes bytes;
    BZ_TRY(bz_take_bytes(rest, (uint64_t)size, &bytes, err));
    *number = 0;
    for (int i = 0; i < size; i++) *number |= (uint64_t)bytes.data[i] << (8 * i);
    return BRAZEN_OK;
}

static brazen_status damaged(machine *m, const char *cause) {
    return bz_fail(m->err, BRAZEN_BAD_FILE, "its pickle is damaged: %s", cause);
}

static brazen_status append(machine *m, bz_arena *arena, bz_pickled_list *list, bz_pickled *item) {
    bz_pickled **slot = BZ_PUSH(arena, list);
    if (!slot) return bz_out_of_memory(m->err);
    *slot = item;
    return BRAZEN_OK;
}

static brazen_status push_shared(machine *m, bz_pickled *object) {
    m->stack.items[m->stack.count++] = object;
    return BRAZEN_OK;
}

static brazen_status push(machine *m, bz_pickled object) {
    bz_pickled *copy = BZ_NEW(m->arena, bz_pickled, 1);
    if (!copy) return bz_out_of_memory(m->err);
    *copy = object;
    return push_shared(m, copy);
}

// The popped objects stay readable until the next push.
static brazen_status pop(machine *m, int count, bz_pickled ***objects) {
    if (m->stack.count < count) return damaged(m, "an operand is missing");
    m->stack.count -= count;
    *objects = m->stack.items + m->stack.count;
    return BRAZEN_OK;
}

static brazen_status top(machine *m, bz_pickled **object) {
    if (m->stack.count < 1) return damaged(m, "an operand is missing");
    *object = m->stack.items[m->stack.count - 1];
    return BRAZEN_OK;
}

static brazen_status push_mark(machine *m) {
    if (m->marks.count == MAX_MARKS) return damaged(m, "it is nested too deeply");
    m->marks.items[m->marks.count++] = m->stack.count;
    return BRAZEN_OK;
}

enum { TO_MARK = -1 };

// Pops `*count` objects, or for TO_MARK all above the last mark, and then says how many.
static brazen_status pop_many(machine *m, int *count, bz_pickled ***objects) {
    if (*count == TO_MARK) {
        if (!m->marks.count) return damaged(m, "a mark is missing");
        *count = m->stack.count - m->marks.items[--m->marks.count];
        if (*count < 0) return damaged(m, "an operand is missing");
    }
    return pop(m, *count, objects);
}

static brazen_status push_tuple(machine *m, int count) {
    bz_pickled **items, tuple = {.kind = BZ_PICKLED_LIST};
    BZ_TRY(pop_many(m, &count, &items));
    for (int i = 0; i < count; i++) BZ_TRY(append(m, m->arena, &tuple.items, items[i]));
    return push(m, tuple);
}

static brazen_status extend(machine *m, int count, bool keyed) {
    bz_pickled **items, *container;
    BZ_TRY(pop_many(m, &count, &items));
    BZ_TRY(top(m, &container));
    const bool fits = container->kind == BZ_PICKLED_CALL ||
                      container->kind == (keyed ? BZ_PICKLED_DICT : BZ_PICKLED_LIST);
    if (!fits || (keyed && count % 2)) return damaged(m, "items do not fit their container");
    for (int i = 0; i < count; i++)
        BZ_TRY(append(m, m->arena, keyed ? &container->entries : &container->items, items[i]));
    return BRAZEN_OK;
}

static brazen_status push_integer(machine *m, int size, bool is_signed) {
    if (size > 8) {
        bz_bytes skipped;
        BZ_TRY(bz_take_bytes(m->rest, (uint64_t)size, &skipped, m->err));
        return push(m, (bz_pickled){.kind = BZ_PICKLED_NONE});
    }
    uint64_t bits;
    BZ_TRY(bz_take_number(m->rest, size, &bits, m->err));
    if (is_signed && size > 0 && size < 8 && bits >> (8 * size - 1)) bits |= ~0ULL << (8 * size);
    return push(m, (bz_pickled){.kind = BZ_PICKLED_INT, .integer = (int64_t)bits});
}

static brazen_status push_float(machine *m) {
    uint64_t bits;
    BZ_TRY(bz_take_number(m->rest, 8, &bits, m->err));
    bits = __builtin_bswap64(bits);
    bz_pickled number = {.kind = BZ_PICKLED_FLOAT};
    memcpy(&number.real, &bits, sizeof bits);
    return push(m, number);
}

static brazen_status push_string(machine *m, int length_size) {
    uint64_t length;
    bz_pickled string = {.kind = BZ_PICKLED_STRING};
    BZ_TRY(bz_take_number(m->rest, length_size, &length, m->err));
    BZ_TRY(bz_take_bytes(m->rest, length, &string.bytes, m->err));
    return push(m, string);
}

static brazen_status take_line(machine *m, bz_bytes *line) {
    const uint8_t *end = memchr(m->rest->data, '\n', m->rest->size);
    const uint64_t size = end ? (uint64_t)(end - m->rest->data) + 1 : UINT64_MAX;
    BZ_TRY(bz_take_bytes(m->rest, size, line, m->err));
    line->size--;
    return BRAZEN_OK;
}

// Python 2 writes integers of 33 to 64 bits as decimal text, and its storage keys are such.
static brazen_status push_decimal(machine *m) {
    bz_bytes line;
    BZ_TRY(take_line(m, &line));
    char text[24] = "";
    memcpy(text, line.data, line.size < sizeof text ? line.size : 0);
    return push(m, (bz_pickled){.kind = BZ_PICKLED_INT, .integer = strtoll(text, NULL, 10)});
}

static brazen_status push_global(machine *m, bz_bytes module, bz_bytes name) {
    if (!module.size || !name.size || module.size + name.size > MAX_GLOBAL_LENGTH)
        return damaged(m, "a class has no proper name");
    const char *joined =
        bz_format(m->arena, "%.*s.%.*s", (int)module.size, module.data, (int)name.size, name.data);
    if (!joined) return bz_out_of_memory(m->err);
    return push(m, (bz_pickled){.kind = BZ_PICKLED_GLOBAL, .name = joined});
}

// Python 2 passes an OrderedDict its entries as a list of pairs.
static brazen_status take_pairs(machine *m, bz_pickled *call) {
    bz_pickled *pairs = bz_pickled_item(call->arguments, 0), *pair;
    for (int i = 0; (pair = bz_pickled_item(pairs, i)) && bz_pickled_item(pair, 1); i++) {
        BZ_TRY(append(m, m->arena, &call->entries, pair->items.items[0]));
        BZ_TRY(append(m, m->arena, &call->entries, pair->items.items[1]));
    }
    if (pairs) pairs->items.count = 0; // or calls that share one list could each copy it
    return BRAZEN_OK;
}

static brazen_status push_call(machine *m, int operand_count) {
    bz_pickled **operands;
    BZ_TRY(pop(m, operand_count, &operands));
    bz_pickled call = {.kind = BZ_PICKLED_CALL, .callee = operands[0], .arguments = operands[1]};
    if (bz_pickled_calls(&call, "collections.OrderedDict")) BZ_TRY(take_pairs(m, &call));
    return push(m, call);
}

static brazen_status push_persistent(machine *m) {
    bz_pickled **id, *object;
    BZ_TRY(pop(m, 1, &id));
    BZ_TRY(push(m, (bz_pickled){.kind = BZ_PICKLED_PERSISTENT, .arguments = *id}));
    BZ_TRY(top(m, &object));
    return m->persistent ? append(m, m->arena, m->persistent, object) : BRAZEN_OK;
}

// Writers number the memo in order, from 0 or 1.
static brazen_status remember(machine *m, uint64_t index) {
    if (index > (uint64_t)m->memo.count + 1) return damaged(m, "its memo is out of order");
    while ((uint64_t)m->memo.count <= index) BZ_TRY(append(m, &m->scratch, &m->memo, NULL));
    return top(m, &m->memo.items[index]);
}

static brazen_status recall(machine *m, uint64_t index) {
    if (index >= (uint64_t)m->memo.count || !m->memo.items[index])
        return damaged(m, "it refers to an object that it lacks");
    return push_shared(m, m->memo.items[index]);
}

static brazen_status step(machine *m, int opcode) {
    uint64_t number;
    bz_pickled **operands, *object;
    bz_bytes module, name;
    int count = TO_MARK;
    switch (opcode) {
    case PROTO: return bz_take_number(m->rest, 1, &number, m->err);
    case FRAME: return bz_take_number(m->rest, 8, &number, m->err);
    case MARK: return push_mark(m);
    case POP: return pop(m, 1, &operands);
    case POP_MARK: return pop_many(m, &count, &operands);
    case NONE: return push(m, (bz_pickled){.kind = BZ_PICKLED_NONE});
    case NEWTRUE:
    case NEWFALSE:
        return push(m, (bz_pickled){.kind = BZ_PICKLED_BOOL, .integer = opcode == NEWTRUE});
    case INT: return push_decimal(m);
    case BININT1: return push_integer(m, 1, false);
    case BININT2: return push_integer(m, 2, false);
    case BININT: return push_integer(m, 4, true);
    case LONG1:
        BZ_TRY(bz_take_number(m->rest, 1, &number, m->err));
        return push_integer(m, (int)number, true);
    case BINFLOAT: return push_float(m);
    case SHORT_BINSTRING:
    case SHORT_BINBYTES:
    case SHORT_BINUNICODE: return push_string(m, 1);
    case BINSTRING:
    case BINBYTES:
    case BINUNICODE: return push_string(m, 4);
    case BINUNICODE8:
    case BINBYTES8:
    case BYTEARRAY8: return push_string(m, 8);
    case EMPTY_TUPLE:
    case EMPTY_LIST:
    case EMPTY_SET: return push_tuple(m, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3: return push_tuple(m, opcode - TUPLE1 + 1);
    case TUPLE:
    case FROZENSET: return push_tuple(m, TO_MARK);
    case EMPTY_DICT: return push(m, (bz_pickled){.kind = BZ_PICKLED_DICT});
    case APPEND: return extend(m, 1, false);
    case APPENDS:
    case ADDITEMS: return extend(m, TO_MARK, false);
    case SETITEM: return extend(m, 2, true);
    case SETITEMS: return extend(m, TO_MARK, true);
    case MEMOIZE: return remember(m, (uint64_t)m->memo.count);
    case BINPUT:
    case LONG_BINPUT:
        BZ_TRY(bz_take_number(m->rest, opcode == BINPUT ? 1 : 4, &number, m->err));
        return remember(m, number);
    case BINGET:
    case LONG_BINGET:
        BZ_TRY(bz_take_number(m->rest, opcode == BINGET ? 1 : 4, &number, m->err));
        return recall(m, number);
    case GLOBAL:
        BZ_TRY(take_line(m, &module));
        BZ_TRY(take_line(m, &name));
        return push_global(m, module, name);
    case STACK_GLOBAL:
        BZ_TRY(pop(m, 2, &operands));
        return push_global(m, operands[0]->bytes, operands[1]->bytes);
    case REDUCE:
    case NEWOBJ: return push_call(m, 2);
    case NEWOBJ_EX: return push_call(m, 3);
    case BUILD:
        BZ_TRY(pop(m, 1, &operands));
        BZ_TRY(top(m, &object));
        object->state = operands[0];
        return BRAZEN_OK;
    case BINPERSID: return push_persistent(m);
    default:
        return bz_fail(m->err, BRAZEN_BAD_FILE,
                       "its pickle is damaged, or older than protocol 2: unknown opcode 0x%02X",
                       opcode);
    }
}

static brazen_status run(machine *m, bz_pickled **out) {
    const size_t most = m->rest->size < MAX_STEPS ? m->rest->size : MAX_STEPS;
    m->stack.items = BZ_NEW(&m->scratch, bz_pickled *, most + 1);
    m->marks.items = BZ_NEW(&m->scratch, int, MAX_MARKS);
    if (!m->stack.items || !m->marks.items) return bz_out_of_memory(m->err);
    for (int steps = 0; steps < MAX_STEPS; steps++) {
        uint64_t opcode;
        BZ_TRY(bz_take_number(m->rest, 1, &opcode, m->err));
        if (opcode == STOP) return top(m, out);
        BZ_TRY(step(m, (int)opcode));
    }
    return bz_fail(m->err, BRAZEN_BAD_FILE,
                   "its pickle holds millions of objects; save the state dict alone");
}

brazen_status bz_unpickle(bz_arena *arena, bz_bytes *rest, bz_pickled **out,
                          bz_pickled_list *persistent, brazen_error *err) {
    machine m = {.arena = arena, .rest = rest, .persistent = persistent, .err = err};
    const brazen_status status = run(&m, out);
    bz_arena_free(&m.scratch);
    return status;
}

bool bz_pickled_is(const bz_pickled *object, bz_pickled_kind kind) {
    return object && object->kind == kind;
}

bool bz_pickled_equals(const bz_pickled *object, const char *text) {
    return bz_pickled_is(object, BZ_PICKLED_STRING) && object->bytes.size == strlen(text) &&
           memcmp(object->bytes.data, text, object->bytes.size) == 0;
}

bool bz_pickled_calls(const bz_pickled *object, const char *global) {
    return bz_pickled_is(object, BZ_PICKLED_CALL) && object->callee->name &&
           strcmp(object->callee->name, global) == 0;
}

bz_pickled *bz_pickled_item(const bz_pickled *object, int index) {
    return object && index < object->items.count ? object->items.items[index] : NULL;
}

bz_pickled *bz_pickled_get(const bz_pickled *object, const char *key) {
    for (int i = 0; object && i < object->entries.count; i += 2)
        if (bz_pickled_equals(object->entries.items[i], key)) return object->entries.items[i + 1];
    return NULL;
}
