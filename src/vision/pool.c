#include "vision/pool.h"

#include "base/lock.h"
#include "base/mapping.h"
#include "runtime/cuda/driver.h"

#include <stdlib.h>
#include <unistd.h>

// Page-locking takes a millisecond for a few megabytes, so more is kept beside a GPU. What is asked
// for beyond the limit is ordinary memory, which only copies more slowly.
#define IDLE_LIMIT ((size_t)128 << 20)
#define PINNED_LIMIT ((size_t)2 << 30)
#define HEADER_BYTES ((size_t)getpagesize()) // keeps the data aligned

typedef struct block {
    struct block *next;
    size_t bytes;
    bool is_pinned;
} block;

struct bz_pool {
    const bz_cuda_gpu *gpu;
    int fork_generation;
    atomic_size_t pinned_bytes, busy_bytes;
    bz_lock lock; // guards the rest
    block *idle;  // the most recently returned first
    size_t idle_bytes;
    int users; // its owner, and the blocks that are out
};

brazen_status bz_create_pool(int ordinal, bz_pool **out, brazen_error *err) {
    const bz_cuda_gpu *gpu = NULL;
    if (ordinal >= 0) BZ_TRY(bz_cuda_find(ordinal, &gpu, err));
    *out = malloc(sizeof **out);
    if (!*out) return bz_out_of_memory(err);
    **out = (bz_pool){gpu, bz_fork_generation(), .users = 1};
    return BRAZEN_OK;
}

// A forked child does not have its parent's page-locked memory, and so not even the headers.
static bool is_lost_by_fork(const bz_pool *pool) {
    return pool->gpu && pool->fork_generation != bz_fork_generation();
}

static void free_blocks(bz_pool *pool, block *first) {
    for (block *next; first; first = next) {
        next = first->next;
        if (!first->is_pinned) {
            free(first);
        } else if (bz_cuda_enter(pool->gpu, NULL) == BRAZEN_OK) {
            pool->pinned_bytes -= first->bytes;
            bz_cuda.cuMemFreeHost(first);
            bz_cuda_leave();
        }
    }
}

void bz_leave_pool(bz_pool *pool) {
    if (!pool || is_lost_by_fork(pool)) return;
    bz_lock_briefly(&pool->lock);
    const bool is_last = --pool->users == 0;
    bz_unlock(&pool->lock);
    if (!is_last) return;
    free_blocks(pool, pool->idle);
    free(pool);
}

// Two sizes for each doubling, so that photos of many sizes share few blocks.
static size_t size_class(size_t bytes) {
    size_t size = 4096;
    while (2 * size < bytes) size *= 2;
    return bytes <= size + size / 2 ? size + size / 2 : 2 * size;
}

static block *new_block(bz_pool *pool, size_t bytes) {
    void *memory = NULL;
    if (pool->gpu && pool->pinned_bytes + bytes <= PINNED_LIMIT &&
        bz_cuda_enter(pool->gpu, NULL) == BRAZEN_OK) {
        if (bz_cuda.cuMemAllocHost(&memory, HEADER_BYTES + bytes)) memory = NULL;
        bz_cuda_leave();
    }
    const bool is_pinned = memory;
    if (is_pinned) pool->pinned_bytes += bytes;
    else if (posix_memalign(&memory, HEADER_BYTES, HEADER_BYTES + bytes)) return NULL;
    if (!is_pinned) bz_ask_for_huge_pages(memory, bytes);
    *(block *)memory = (block){NULL, bytes, is_pinned};
    return memory;
}

void *bz_take_block(bz_pool *pool, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 4 || is_lost_by_fork(pool)) return NULL;
    bytes = size_class(bytes);
    bz_lock_briefly(&pool->lock);
    block **link = &pool->idle;
    while (*link && (*link)->bytes != bytes) link = &(*link)->next;
    block *found = *link;
    if (found) {
        *link = found->next;
        pool->idle_bytes -= bytes;
    }
    pool->users++;
    bz_unlock(&pool->lock);
    if (!found) found = new_block(pool, bytes);
    if (found) pool->busy_bytes += bytes;
    if (found) return (char *)found + HEADER_BYTES;
    bz_leave_pool(pool);
    return NULL;
}

// Unlinks the blocks that have been idle longest, beyond the limit. That grows with what is in use,
// since a pipeline of large photos gives back and takes several at a time.
static block *take_surplus(bz_pool *pool) {
    const size_t limit = pool->gpu ? PINNED_LIMIT / 2 : IDLE_LIMIT + pool->busy_bytes;
    if (pool->idle_bytes <= limit) return NULL;
    block **link = &pool->idle;
    for (pool->idle_bytes = 0; *link && pool->idle_bytes + (*link)->bytes <= limit;
         link = &(*link)->next)
        pool->idle_bytes += (*link)->bytes;
    block *surplus = *link;
    *link = NULL;
    return surplus;
}

void bz_return_block(bz_pool *pool, void *data) {
    if (!data || is_lost_by_fork(pool)) return;
    block *returned = (block *)((char *)data - HEADER_BYTES);
    bz_lock_briefly(&pool->lock);
    returned->next = pool->idle;
    pool->idle = returned;
    pool->idle_bytes += returned->bytes;
    pool->busy_bytes -= returned->bytes;
    block *surplus = take_surplus(pool);
    bz_unlock(&pool->lock);
    free_blocks(pool, surplus);
    bz_leave_pool(pool);
}
