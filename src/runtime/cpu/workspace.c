// The working memory of one context, which is as large as its largest plan needs.
#include "runtime/cpu/program.h"

#include <stdlib.h>

// Large blocks ask for huge pages, which save page faults at load and TLB misses in every run.
void *bz_cpu_allocate(int64_t count, size_t size) {
    enum { HUGE_PAGE = 2 << 20 };
    size_t bytes;
    void *memory;
    if (__builtin_mul_overflow(bz_max(count, 1), size, &bytes) || bytes > (size_t)BZ_MAX_ELEMENTS ||
        posix_memalign(&memory, bytes < HUGE_PAGE ? BZ_BUFFER_ALIGNMENT : HUGE_PAGE, bytes) != 0)
        return NULL;
    bz_ask_for_huge_pages(memory, bytes);
    return memory;
}

static bool fit_region(bz_cpu_region *region, int64_t count, size_t size) {
    if (region->data && count <= region->bytes / (int64_t)size) return true;
    free(region->data);
    region->data = bz_cpu_allocate(count, size);
    region->bytes = region->data ? count * (int64_t)size : 0;
    return region->data != NULL;
}

bool bz_cpu_fit_workspace(bz_cpu_workspace *workspace, int64_t arena_bytes, int64_t shared_floats,
                          int64_t thread_floats) {
    const int64_t floats_each = BZ_CPU_TILE_FLOATS + BZ_CPU_TERM_FLOATS + thread_floats;
    const int count = workspace->thread_count;
    if (!workspace->threads) workspace->threads = bz_cpu_allocate(count, sizeof(bz_cpu_thread));
    if (!workspace->threads || !fit_region(&workspace->arena, arena_bytes, 1) ||
        !fit_region(&workspace->shared, shared_floats, sizeof(float)) ||
        !fit_region(&workspace->private, floats_each, sizeof(float) * (size_t)count))
        return false;
    for (int i = 0; i < count; i++) {
        bz_cpu_thread *thread = &workspace->threads[i];
        thread->is_at_last_task = false;
        thread->tile = (float *)workspace->private.data + i * floats_each;
        thread->terms = thread->tile + BZ_CPU_TILE_FLOATS;
        thread->scratch = thread->terms + BZ_CPU_TERM_FLOATS;
    }
    return true;
}

void bz_cpu_empty_workspace(bz_cpu_workspace *workspace) {
    free(workspace->threads);
    free(workspace->arena.data);
    free(workspace->shared.data);
    free(workspace->private.data);
    *workspace = (bz_cpu_workspace){.thread_count = workspace->thread_count};
}

bz_cpu_call bz_cpu_call_in(const bz_cpu_workspace *workspace, const bz_cpu_step *step,
                           void *const *buffers, bz_cpu_team *team) {
    float *shared = workspace->shared.data;
    return (bz_cpu_call){.step = step,
                         .buffers = buffers,
                         .packed = step->packed ? step->packed : shared + step->shared_floats,
                         .shared = shared,
                         .threads = workspace->threads,
                         .thread_count = workspace->thread_count,
                         .team = team};
}
