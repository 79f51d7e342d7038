#include "runtime/cuda/shared_kernels.h"

#include "base/lock.h"

#include <stdlib.h>

static bz_lock lock;
static bz_shared_kernel *loaded;

static bz_shared_kernel *use_loaded(const bz_cuda_gpu *gpu, bz_hash content) {
    bz_lock_briefly(&lock);
    bz_shared_kernel *shared = loaded;
    while (shared && (shared->gpu != gpu || !bz_same_hash(shared->content, content)))
        shared = shared->next;
    if (shared) shared->users++;
    bz_unlock(&lock);
    return shared;
}

// Two threads may load the same code at once, which only costs its memory.
brazen_status bz_acquire_kernel(const bz_cuda_gpu *gpu, bz_bytes code, bz_shared_kernel **out,
                                brazen_error *err) {
    const bz_hash content = bz_hash_bytes(code.data, code.size);
    if ((*out = use_loaded(gpu, content))) return BRAZEN_OK;
    bz_shared_kernel *shared = malloc(sizeof *shared);
    if (!shared) return bz_out_of_memory(err);
    *shared = (bz_shared_kernel){.gpu = gpu, .content = content, .users = 1};
    const brazen_status status = bz_load_kernel(gpu, code, &shared->kernel, err);
    if (status != BRAZEN_OK) {
        free(shared);
        return status;
    }
    bz_lock_briefly(&lock);
    shared->next = loaded;
    *out = loaded = shared;
    bz_unlock(&lock);
    return BRAZEN_OK;
}

void bz_release_kernel(bz_shared_kernel *shared) {
    if (!shared) return;
    bz_lock_briefly(&lock);
    const bool was_last = --shared->users == 0;
    if (was_last) {
        bz_shared_kernel **link = &loaded;
        while (*link != shared) link = &(*link)->next;
        *link = shared->next;
    }
    bz_unlock(&lock);
    if (!was_last) return;
    bz_unload_kernel(&shared->kernel);
    free(shared);
}
