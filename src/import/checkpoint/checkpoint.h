// Files of named tensors: safetensors (also sharded), the three torch.save formats, and plain
// pickles of NumPy arrays. They are mapped and read in place, and nothing in them is executed.
#pragma once

#include "base/arena.h"
#include "base/file.h"

#include <brazen/graph.h>
#include <jansson.h>

// A tensor as its file has it. Every element has been checked to lie inside the file.
typedef struct {
    // Where it sits in nested containers, such as "state_dict", and its key there. `name` joins the
    // two with a dot. Items of lists are numbered, and a file of one bare tensor leaves all empty.
    const char *group, *key, *name;
    brazen_dtype dtype;    // 0 for a type that Brazen lacks, which makes reading it an error
    const char *type_name; // as the file calls it
    brazen_shape shape;
    int64_t strides[BRAZEN_MAX_RANK]; // in elements
    const uint8_t *data;
    bool big_endian;
} bz_stored_tensor;

// A module of PyTorch, as a state dict's `_metadata` lists it or as it was pickled whole.
typedef struct {
    const char *name;       // in full, as a tensor's is
    const char *class_name; // such as "torch.nn.modules.conv.Conv2d"; NULL from `_metadata`
    const struct bz_pickled *state;
} bz_stored_module;

typedef struct {
    BZ_LIST(bz_stored_tensor) tensors; // in the file's order
    BZ_LIST(bz_stored_module) modules; // none where the file does not list them

    bz_arena arena;
    BZ_LIST(bz_bytes) files;
    const struct bz_pickled *root; // NULL for safetensors
    size_t copy_allowance;         // bytes that bz_checkpoint_read may still allocate
} bz_checkpoint;

// Also true of a Git LFS pointer, so that opening it says what is wrong.
bool bz_is_checkpoint(bz_bytes file);

brazen_status bz_checkpoint_open(const char *path, bz_checkpoint **out, brazen_error *err);
void bz_checkpoint_close(bz_checkpoint *checkpoint); // does nothing to NULL
// Hands it to a graph that will borrow its tensors, as brazen_graph_keep does.
void bz_give_checkpoint(bz_checkpoint *checkpoint, brazen_graph *graph);

// A dense, aligned, read-only tensor that lives as long as the checkpoint. It is a copy only where
// the stored one is strided, misaligned or big-endian.
brazen_status bz_checkpoint_read(bz_checkpoint *checkpoint, const bz_stored_tensor *stored,
                                 brazen_tensor *out, brazen_error *err);

// The plain data under a top-level key of a pickled dict, or NULL when there is none. Whatever JSON
// cannot hold becomes null. The caller owns `*out`.
brazen_status bz_checkpoint_setting(const bz_checkpoint *checkpoint, const char *key, json_t **out,
                                    brazen_error *err);

// The same for an attribute of a whole pickled module. It is also NULL when out of memory.
json_t *bz_module_setting(const bz_stored_module *module, const char *key);

// ---- The JSON files that come with checkpoints ----

// Reads a JSON object, with or without a byte order mark. The caller owns `*out`.
brazen_status bz_read_json(const char *path, json_t **out, brazen_error *err);

typedef BZ_LIST(const char *) bz_file_names;
bool bz_is_shard_index(bz_bytes file);
// The files that an index lists, each once. They are plain names, of files beside the index.
brazen_status bz_shard_names(const char *index_path, bz_arena *arena, bz_file_names *out,
                             brazen_error *err);
// The path of `name` in the folder that holds `path`; NULL when out of memory.
char *bz_sibling_path(bz_arena *arena, const char *path, const char *name);
