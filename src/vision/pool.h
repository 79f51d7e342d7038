// Host memory for photos and results, which is used again rather than faulted in anew, and is
// page-locked beside a GPU. Any thread may use it.
#pragma once

#include "base/error.h"

typedef struct bz_pool bz_pool;

// `ordinal` is the GPU's, or negative for none.
brazen_status bz_create_pool(int ordinal, bz_pool **out, brazen_error *err);
// It lasts until its last block is back. NULL does nothing, here and below.
void bz_leave_pool(bz_pool *pool);
// Not zeroed. A block of a megabyte or more ends with a page. NULL when memory runs out.
void *bz_take_block(bz_pool *pool, size_t bytes);
void bz_return_block(bz_pool *pool, void *data);
