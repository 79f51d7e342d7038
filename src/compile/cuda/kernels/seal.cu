// The last launch of a guarded plan, in one block. It gathers and clears the steps' fault bytes.
// After a fault it tells the host, and may overwrite the outputs. runtime/cuda/guard.c launches it.
struct Output {
    u8 *start;
    u64 bytes, fill;
};

struct Seal {
    u64 *faults, steps;
    volatile u32 *report; // in host memory: 8 * step + kind, or 0
    u64 poisons;
    Output outputs[OUTPUTS];
};

INLINE void poison(const Output &output) {
    const u32 word = (u32)output.fill * 0x01010101;
    const u64 pieces = output.bytes / 16;
    for (u64 i = threadIdx.x; i < pieces; i += blockDim.x)
        ((uint4 *)output.start)[i] = {word, word, word, word};
    if (16 * pieces + threadIdx.x < output.bytes)
        output.start[16 * pieces + threadIdx.x] = (u8)word;
}

extern "C" __global__ void kernel(const __grid_constant__ Seal seal) {
    __shared__ u32 earliest;
    if (threadIdx.x == 0) earliest = ~0u;
    await_previous_kernel();
    u32 own = ~0u;
    for (u32 step = threadIdx.x; step < seal.steps; step += blockDim.x) {
        const u64 kinds = seal.faults[step];
        if (!kinds) continue;
        own = min(own, 8 * step + (__ffsll(kinds) - 1) / 8);
        seal.faults[step] = 0;
    }
    if (!__syncthreads_or(own != ~0u)) return;

    atomicMin(&earliest, own);
    __syncthreads();
    if (threadIdx.x == 0 && *seal.report == 0) *seal.report = earliest;
#pragma unroll 1
    for (int i = 0; i < OUTPUTS && seal.poisons; i++) poison(seal.outputs[i]);
}
