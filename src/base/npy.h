// NumPy's .npy files.
#pragma once

#include "base/arena.h"
#include "base/file.h"

bool bz_is_npy(bz_bytes file);

// Reads any version, byte order and axis order into a native row-major tensor without a name. Its
// data is in `file` where that needs no change (it is then read-only), and otherwise in `arena`.
brazen_status bz_parse_npy(bz_bytes file, bz_arena *arena, brazen_tensor *out, brazen_error *err);
// The same from a path, which errors name. The data is always in `arena`.
brazen_status bz_read_npy(const char *path, bz_arena *arena, brazen_tensor *out, brazen_error *err);

// Writes a host tensor atomically. NumPy has no BF16, so that is widened to FP32.
brazen_status bz_write_npy(const char *path, const brazen_tensor *tensor, brazen_error *err);
// The same in pieces, for a caller that streams. The header's length never varies, so it can be
// written again once the shape is known.
void bz_write_npy_header(FILE *stream, brazen_dtype dtype, brazen_shape shape);
void bz_write_npy_data(FILE *stream, const brazen_tensor *tensor);
