// Attention on tensor cores, with any bias and heads of up to 128, in one pass over the keys.
extern "C" __global__ __launch_bounds__(THREADS) void kernel(const Buffers buffers, Hints hints) {
    const uindex warp = own_warp(hints);
    Rows rows = rows_of_warp(buffers, warp);
    const Overlap overlap(hints);
    if (!rows.start(warp, hints)) return;
#pragma unroll 1
    for (int step = 0; step < own_steps(); step++) {
        if (STAGED) {
            await_own_copies<0>(), sync_team();
            if (STEPS > 1) stage_keys<false>(buffers, rows.head, step + 1);
        }
        if (rows.only_copies()) continue;
        rows.attend(step);
        if (step + 1 < own_steps()) rows.load_bias(step + 1, false);
    }
    rows.finish();
}
