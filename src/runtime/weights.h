// Weights on a device, as uploaded or packed. All of an engine's plans share one copy of each.
#pragma once

#include "base/arena.h"
#include "base/hash.h"
#include "base/lock.h"
#include "runtime/device.h"

// An engine's, for all devices. A zeroed one is empty, and it is empty again after its last lease.
typedef struct {
    bz_lock lock;
    struct bz_weight_block *blocks;
} bz_weight_store;

typedef struct {
    bz_hash key; // of everything that decides its bytes
    size_t bytes;
    uint64_t address; // in the device's memory, aligned to BZ_BUFFER_ALIGNMENT
    bool is_new;      // the caller has to fill it
} bz_weight;

// One program's hold on its weights. It starts zeroed but for the first two members.
typedef struct {
    bz_weight_store *store;
    const bz_device *device;
    struct bz_weight_block **blocks;
    int block_count;
    struct bz_weight_block *unfilled; // among them; not yet in the store
} bz_weight_lease;

// Gives each weight its address. Those that the store lacks get one new allocation, in their order.
brazen_status bz_lease_weights(bz_weight_lease *lease, bz_weight *weights, int count,
                               brazen_error *err);
// Once the new weights are filled, lets other programs find them.
void bz_publish_weights(bz_weight_lease *lease);
// No run may still be reading them.
void bz_end_lease(bz_weight_lease *lease);

size_t bz_leased_bytes(const bz_weight_lease *lease);
size_t bz_unshared_bytes(const bz_weight_lease *lease); // what ending the lease would free
