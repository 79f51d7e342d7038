// The weights that one program was first to need lie in one block, which is counted and freed as a
// whole. An allocation for each would waste up to a page of 2 MiB apiece.
#include "runtime/weights.h"

#include "base/number.h"
#include "runtime/executor.h"

#include <stdlib.h>

typedef struct {
    bz_hash key;
    size_t offset, bytes;
} entry;

typedef struct bz_weight_block {
    struct bz_weight_block *next;
    int ordinal;
    atomic_int leases; // changed under the store's lock
    uint64_t address;
    size_t bytes;
    int count;
    entry entries[];
} block;

static const entry *find_entry(const block *within, const bz_weight *weight) {
    for (const entry *known = within->entries; known < within->entries + within->count; known++)
        if (bz_same_hash(known->key, weight->key) && known->bytes == weight->bytes) return known;
    return NULL;
}

static void hold(bz_weight_lease *lease, block *wanted) {
    for (int i = 0; i < lease->block_count; i++)
        if (lease->blocks[i] == wanted) return;
    lease->blocks[lease->block_count++] = wanted;
    wanted->leases++;
}

// Returns how many the store lacks. Those are left with the address 0.
static int lease_known(bz_weight_lease *lease, bz_weight *weights, int count) {
    int missing = 0;
    bz_lock_briefly(&lease->store->lock);
    for (bz_weight *weight = weights; weight < weights + count; weight++) {
        weight->address = 0;
        weight->is_new = false;
        for (block *stored = lease->store->blocks; stored && !weight->address;
             stored = stored->next) {
            const entry *known =
                stored->ordinal == lease->device->ordinal ? find_entry(stored, weight) : NULL;
            if (!known) continue;
            weight->address = stored->address + known->offset;
            hold(lease, stored);
        }
        missing += !weight->address;
    }
    bz_unlock(&lease->store->lock);
    return missing;
}

// False when the size overflows.
static bool lay_out(block *fresh, bz_weight *weights, int count) {
    for (bz_weight *weight = weights; weight < weights + count; weight++) {
        if (weight->address || find_entry(fresh, weight)) continue;
        if (weight->bytes > BZ_MAX_ARENA_BYTES - fresh->bytes) return false;
        weight->is_new = true;
        fresh->entries[fresh->count++] = (entry){weight->key, fresh->bytes, weight->bytes};
        fresh->bytes += (size_t)bz_round_up((int64_t)weight->bytes, BZ_BUFFER_ALIGNMENT);
    }
    return true;
}

brazen_status bz_lease_weights(bz_weight_lease *lease, bz_weight *weights, int count,
                               brazen_error *err) {
    lease->blocks = calloc((size_t)count + 1, sizeof(block *));
    if (!lease->blocks) return bz_out_of_memory(err);
    const int missing = lease_known(lease, weights, count);
    if (!missing) return BRAZEN_OK;

    block *fresh = calloc(1, sizeof *fresh + (size_t)missing * sizeof(entry));
    const brazen_status status =
        fresh && lay_out(fresh, weights, count)
            ? bz_executor_for(lease->device)
                  ->allocate_weights(lease->device, fresh->bytes, &fresh->address, err)
            : bz_out_of_memory(err);
    if (status != BRAZEN_OK) {
        free(fresh);
        return status;
    }
    fresh->ordinal = lease->device->ordinal;
    for (bz_weight *weight = weights; weight < weights + count; weight++)
        if (!weight->address) weight->address = fresh->address + find_entry(fresh, weight)->offset;
    hold(lease, fresh);
    lease->unfilled = fresh;
    return BRAZEN_OK;
}

void bz_publish_weights(bz_weight_lease *lease) {
    if (!lease->unfilled) return;
    bz_lock_briefly(&lease->store->lock);
    lease->unfilled->next = lease->store->blocks;
    lease->store->blocks = lease->unfilled;
    bz_unlock(&lease->store->lock);
    lease->unfilled = NULL;
}

// Returns whether that was its last lease.
static bool let_go(bz_weight_store *store, block *held) {
    bz_lock_briefly(&store->lock);
    const bool was_last = --held->leases == 0;
    block **link = &store->blocks;
    while (was_last && *link && *link != held) link = &(*link)->next;
    if (was_last && *link) *link = held->next;
    bz_unlock(&store->lock);
    return was_last;
}

void bz_end_lease(bz_weight_lease *lease) {
    for (int i = 0; i < lease->block_count; i++) {
        block *held = lease->blocks[i];
        if (!let_go(lease->store, held)) continue;
        bz_executor_for(lease->device)->free_weights(lease->device, held->address);
        free(held);
    }
    free(lease->blocks);
    *lease = (bz_weight_lease){lease->store, lease->device};
}

size_t bz_leased_bytes(const bz_weight_lease *lease) {
    size_t bytes = 0;
    for (int i = 0; i < lease->block_count; i++) bytes += lease->blocks[i]->bytes;
    return bytes;
}

size_t bz_unshared_bytes(const bz_weight_lease *lease) {
    size_t bytes = 0;
    for (int i = 0; i < lease->block_count; i++)
        if (lease->blocks[i]->leases == 1) bytes += lease->blocks[i]->bytes;
    return bytes;
}
