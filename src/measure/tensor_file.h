// Files of inputs and expected results: .npy, .npz, safetensors, torch.save's formats and pickles.
#pragma once

#include "base/arena.h"
#include "base/file.h"

typedef struct {
    BZ_LIST(brazen_tensor) tensors; // in the file's order, each named
    bool is_positional;             // a tuple, a list or one bare array: the names only count
} bz_tensor_file;

bool bz_is_tensor_file(const char *path);
// Everything lives in `arena`.
brazen_status bz_read_tensor_file(const char *path, bz_arena *arena, bz_tensor_file *out,
                                  brazen_error *err);
// The tensor of that name, at the top or under "inputs" or "outputs"; NULL when there is none.
const brazen_tensor *bz_tensor_in_file(const bz_tensor_file *file, const char *name);
