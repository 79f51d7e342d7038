// What the readers of the single formats share.
#pragma once

#include "import/checkpoint/checkpoint.h"
#include "import/checkpoint/pickle.h"

#define BZ_MAX_JSON_BYTES (1 << 23) // parsed, it may take fifty times that

// Each appends a file's tensors to the checkpoint.
brazen_status bz_read_safetensors(bz_checkpoint *checkpoint, bz_bytes file, brazen_error *err);
brazen_status bz_read_torch_zip(bz_checkpoint *checkpoint, const char *path, bz_bytes file,
                                brazen_error *err);
brazen_status bz_read_torch_tar(bz_checkpoint *checkpoint, bz_bytes file, brazen_error *err);
brazen_status bz_read_pickles(bz_checkpoint *checkpoint, bz_bytes file, brazen_error *err);

// What the persistent ids of a pickle refer to.
typedef struct {
    bz_dict storages; // key to bz_bytes
    bz_dict tensors;  // key to bz_stored_tensor; only the tar format has these
    bool big_endian;
} bz_torch_records;

// Appends every tensor that the containers under `root` hold.
brazen_status bz_collect_tensors(bz_checkpoint *checkpoint, bz_pickled *root,
                                 const bz_torch_records *records, brazen_error *err);

// The type of a class such as torch.FloatStorage or of a name such as torch.uint16, and its size in
// bytes. The type is 0 where Brazen lacks it, and so is the size where that is unknown too.
brazen_dtype bz_torch_dtype(const bz_pickled *global, size_t *size);

// A storage's key as text, whether it was pickled as text or as a number. NULL if it is neither.
const char *bz_storage_key(bz_arena *arena, const bz_pickled *key);

void bz_set_dense_strides(bz_stored_tensor *tensor);
// Points a tensor that has its type, shape and strides at element `offset` of `storage`, unless any
// of it would lie outside.
brazen_status bz_place_tensor(bz_stored_tensor *tensor, bz_bytes storage, int64_t offset,
                              brazen_error *err);
