// See split_heads.h. A thread takes 4 neighbours of q or k, or one column of v at 8 keys.
template <bool is_left> INLINE void store_split(const float *four, u32 *to, index plane) {
    u32 high[4], corrections[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        high[i] = __float_as_uint(four[i]), corrections[i] = split<is_left>(high[i]);
    *(uint4 *)to = {high[0], high[1], high[2], high[3]};
    *(uint4 *)(to + plane) = {corrections[0], corrections[1], corrections[2], corrections[3]};
}

INLINE void split_query_or_key(const Buffers &buffers, uindex worker) {
    constexpr index query_rows = K_AT / (2 * PADDED_HEAD_SIZE);
    const index row = worker / (PADDED_HEAD_SIZE / 4), column = worker % (PADDED_HEAD_SIZE / 4) * 4;
    u32 *to = buffers.out0 + row * 2 * PADDED_HEAD_SIZE + column;
    float x[4] = {};
    if (row < query_rows) {
        if (column < HEAD_SIZE) read0(buffers, row, column, x);
        store_split<true>(x, to, PADDED_HEAD_SIZE);
    } else {
        if (column < HEAD_SIZE) read1(buffers, row - query_rows, column, x);
        store_split<false>(x, to, PADDED_HEAD_SIZE);
    }
}

INLINE void split_values(const Buffers &buffers, uindex worker) {
    constexpr index plane = VALUE_SIZE * PADDED_KEYS;
    const index column = worker % VALUE_SIZE, head = worker / (plane / 8);
    const index first_key = worker / VALUE_SIZE % (PADDED_KEYS / 8) * 8;
    float x[2][4];
    UNROLL
    for (int i = 0; i < 8; i++) {
        float one[1] = {};
        if (first_key + i < KEYS) read2(buffers, head * KEYS + first_key + i, column, one);
        x[i % 2][i / 2] = one[0];
    }
    u32 *to = buffers.out0 + V_AT + head * 2 * plane + column * PADDED_KEYS + first_key;
    store_split<false>(x[0], to, plane);
    store_split<false>(x[1], to + 4, plane);
}

extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex worker = (uindex)blockIdx.x * THREADS + threadIdx.x;
    const Overlap overlap(hints);
    hints.wait_for_previous_kernel();
    if (worker < V_AT / 8) split_query_or_key(buffers, worker);
    else if (worker < WORKERS) split_values(buffers, worker - V_AT / 8);
}
