// Scatter. A block holds TILE_LENGTH x TILE_CHANNELS results in shared memory, and goes through all
// the updates of those channels. Updates that meet at one result take turns, the earliest first,
// unless they replace it, when only the latest counts.
constexpr int SLOTS = TILE_LENGTH * TILE_CHANNELS;
constexpr uindex ACROSS = (CHANNELS + TILE_CHANNELS - 1) / TILE_CHANNELS;
constexpr uindex ALONG = (LENGTH + TILE_LENGTH - 1) / TILE_LENGTH;

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    __shared__ Number results[SLOTS][1];
    __shared__ u32 turn[SLOTS];
    const index first_channel = blockIdx.x % ACROSS * TILE_CHANNELS;
    const index first_place = blockIdx.x / ACROSS % ALONG * TILE_LENGTH;
    const index line = blockIdx.x / ACROSS / ALONG;
    const auto for_each_result = [&](auto visit) {
        for (int slot = threadIdx.x; slot < SLOTS; slot += THREADS) {
            const index place = first_place + slot / TILE_CHANNELS;
            const index channel = first_channel + slot % TILE_CHANNELS;
            if (place < LENGTH && channel < CHANNELS) visit(slot, line * LENGTH + place, channel);
        }
    };
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();
    for_each_result([&](int slot, index row, index channel) {
        read0(buffers, row, channel, results[slot]);
        turn[slot] = ~0u;
    });

    for (index start = 0; start < UPDATES * TILE_CHANNELS; start += THREADS) {
        const index update = (start + threadIdx.x) / TILE_CHANNELS;
        const index channel = first_channel + (start + threadIdx.x) % TILE_CHANNELS;
        int slot = -1;
        Number x[1];
        if (update < UPDATES && channel < CHANNELS) {
            i64 pick[1];
            read1(buffers, line * UPDATES + update, channel, pick);
            const i64 wrapped = pick[0] < 0 ? pick[0] + LENGTH : pick[0];
            const i64 place = max(0ll, min(wrapped, (i64)LENGTH - 1)) - first_place;
            if ((u64)place < TILE_LENGTH) slot = place * TILE_CHANNELS + channel - first_channel;
            if (slot >= 0) read2(buffers, line * UPDATES + update, channel, x);
        }
        const u32 ticket = COMBINE == REPLACE ? THREADS - 1 - threadIdx.x : threadIdx.x;
        while (__syncthreads_or(slot >= 0)) {
            if (slot >= 0) atomicMin(&turn[slot], ticket);
            __syncthreads();
            const bool goes = slot >= 0 && turn[slot] == ticket;
            __syncthreads();
            if (!goes && COMBINE == REPLACE) slot = -1;
            if (!goes) continue;
            results[slot][0] = combine<COMBINE>(results[slot][0], x[0]);
            turn[slot] = ~0u;
            slot = -1;
        }
    }

    for_each_result([&](int slot, index row, index channel) {
        Fetched fetched;
        fetch(buffers, row, channel, fetched);
        finish(buffers, row, channel, results[slot], fetched);
    });
}
