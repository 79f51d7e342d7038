// Reading an ONNX file's messages and tensors in place. A message is its bytes, and each look-up
// walks them, which is cheap because nested messages are skipped whole.
//
// Errors are the graph's, and sticky. After one, messages read as empty.
#pragma once

#include "graph/source.h"
#include "import/onnx/schema.h"

#include <pb.h>

typedef struct {
    brazen_graph *graph;
    const char *path;
    bz_arena arena;      // for what is needed only while reading
    bz_dict data_files;  // from an external tensor's location to its bz_bytes
    bz_dict small_types; // from the address of unpacked elements, as text, to their type
} bz_onnx_reader;

static inline bool bz_onnx_failed(const bz_onnx_reader *r) { return r->graph->status != BRAZEN_OK; }
#define bz_onnx_invalid(r, ...) brazen_graph_fail((r)->graph, BRAZEN_BAD_MODEL, __VA_ARGS__)
#define bz_onnx_unsupported(r, ...) brazen_graph_fail((r)->graph, BRAZEN_UNSUPPORTED, __VA_ARGS__)
// Passes on new memory, and records the lack of it.
void *bz_onnx_checked(bz_onnx_reader *r, void *memory);
#define BZ_ONNX_NEW(r, type, count) ((type *)bz_onnx_checked(r, BZ_NEW(&(r)->arena, type, count)))

// ---- Messages ----

typedef struct {
    bz_bytes rest; // of the message
    uint32_t number;
    pb_wire_type_t type;
    uint64_t integer; // of a varint
    bz_bytes bytes;   // of any other field
} bz_field;

// Moves to the next field. False at the end of the message, where `rest` is empty, or at damage.
bool bz_step_field(bz_field *field);
bool bz_next_field(bz_onnx_reader *r, bz_field *field, uint32_t number);
#define BZ_EACH_FIELD(r, field, message, number)                                                   \
    for (bz_field field = {message}; bz_next_field(r, &(field), number);) /* NOLINT */

// The last field of a number counts. One that is absent is 0, "" or has NULL `data`.
bz_bytes bz_bytes_field(bz_onnx_reader *r, bz_bytes message, uint32_t number);
int64_t bz_int_field(bz_onnx_reader *r, bz_bytes message, uint32_t number);
const char *bz_text_field(bz_onnx_reader *r, bz_bytes message, uint32_t number);
const char *bz_text_of(bz_onnx_reader *r, bz_bytes bytes);
int bz_count_fields(bz_onnx_reader *r, bz_bytes message, uint32_t number);
// The value under `key` among repeated key-value entries, or NULL.
const char *bz_entry_field(bz_onnx_reader *r, bz_bytes message, uint32_t number, const char *key);

// Reads a repeated number, packed or not, and returns how many there are. `width` is 4 or 8 for
// fixed sizes and 0 for varints. The low `size` bytes of the first `room` go to `to`.
int64_t bz_numbers_field(bz_onnx_reader *r, bz_bytes message, uint32_t number, size_t width,
                         void *to, size_t size, int64_t room);

// ---- Tensors ----

// Keeps the file mapped for as long as the graph lives. NULL on failure.
const bz_bytes *bz_onnx_map(bz_onnx_reader *r, const char *path);
// Its elements live as long as the graph. `name` stands in for the tensor's own.
brazen_tensor bz_onnx_tensor(bz_onnx_reader *r, bz_bytes message, const char *name);
// For a constant whose integers were unpacked to bytes, their bits; else 0. `value` may be NULL.
int bz_onnx_small_bits(const bz_onnx_reader *r, const brazen_value *value);
