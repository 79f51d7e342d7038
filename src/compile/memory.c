#include "compile/memory.h"

#include "base/number.h"
#include "runtime/plan.h"

#include <stdlib.h>
#include <string.h>

// Ties go by place in memory, which is the order in which the buffers were made.
static int largest_first(const void *a, const void *b) {
    const bz_lifetime *left = *(bz_lifetime *const *)a, *right = *(bz_lifetime *const *)b;
    if (left->bytes != right->bytes) return left->bytes > right->bytes ? -1 : 1;
    return (left > right) - (left < right);
}

static int64_t end_of(const bz_lifetime *buffer) {
    return buffer->offset + bz_round_up(buffer->bytes, BZ_BUFFER_ALIGNMENT);
}

// The start of the lowest gap that is free for all of the buffer's life.
static int64_t find_gap(const bz_lifetime *buffer, bz_lifetime *const *by_offset, int count) {
    int64_t start = 0;
    for (int i = 0; i < count && by_offset[i]->offset < start + buffer->bytes; i++)
        if (by_offset[i]->first_step <= buffer->last_step &&
            buffer->first_step <= by_offset[i]->last_step)
            start = bz_max(start, end_of(by_offset[i]));
    return start;
}

// The buffers that are placed stay at the front of the list, in the order of their offsets.
brazen_status bz_plan_memory(bz_lifetime **buffers, int count, int64_t *arena_bytes,
                             brazen_error *err) {
    *arena_bytes = 0;
    qsort(buffers, (size_t)count, sizeof(bz_lifetime *), largest_first);
    for (int placed = 0; placed < count; placed++) {
        bz_lifetime *buffer = buffers[placed];
        buffer->offset = find_gap(buffer, buffers, placed);
        *arena_bytes = bz_max(*arena_bytes, end_of(buffer));
        if (*arena_bytes > BZ_MAX_ARENA_BYTES)
            return bz_fail(err, BRAZEN_UNSUPPORTED,
                           "the model needs over 64 TiB of working memory at these shapes");
        int at = placed;
        while (at > 0 && buffers[at - 1]->offset > buffer->offset) at--;
        memmove(buffers + at + 1, buffers + at, (size_t)(placed - at) * sizeof(bz_lifetime *));
        buffers[at] = buffer;
    }
    return BRAZEN_OK;
}
