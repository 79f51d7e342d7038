// How a step's kernel meets its neighbours. With programmatic dependent launch, what precedes its
// wait overlaps the previous kernel.
enum { SKIPS_WAIT = 1, SIGNALS_LATE = 2, RELAYS = SKIPS_WAIT | SIGNALS_LATE }; // as bz_pace

INLINE void signal_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
INLINE bool is_first_block() { return (blockIdx.x | blockIdx.y | blockIdx.z) == 0; }

// As bz_hints.
struct Hints {
    const char *upcoming;
    u64 upcoming_bytes;
    u32 backwards, pace;

    __device__ u32 order(u32 number, u32 count) const {
        return backwards ? count - 1 - number : number;
    }
    // For one thread of each block, which asks for the block's share.
    __device__ void prefetch() const {
#if __CUDA_ARCH__ >= 900
        constexpr u32 piece = 8192, most = 10 << 20;
        const u32 end = min(upcoming_bytes, (u64)most) & ~15u,
                  block = blockIdx.z * gridDim.x + blockIdx.x;
        if (block >= most / piece) return;
        for (u64 at = block * piece; at < end; at += (u64)gridDim.x * gridDim.z * piece)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(upcoming + at),
                         "r"(min(piece, end - (u32)at)));
#endif
    }

    // For a thread that reads through tensor maps alone, which pass by the multiprocessor's cache.
    __device__ void wait_before_tensor_loads() const {
        if (pace & SKIPS_WAIT) return;
        await_previous_kernel();
        signal_next_kernel();
    }
    __device__ void wait_for_previous_kernel() const {
#if __CUDA_ARCH__ >= 900
        wait_before_tensor_loads();
        // Its operands are whole, but this multiprocessor's cache may hold what lay there before.
        if (pace & SKIPS_WAIT) asm volatile("fence.acq_rel.gpu;" ::: "memory");
#endif
    }
    // For a thread of each block whose warp has nothing left to do.
    __device__ void relay() const {
        if (pace == RELAYS && is_first_block()) await_previous_kernel(), signal_next_kernel();
    }
};

// Lasts as long as a kernel's threads. The next kernel starts once every block has signalled, and
// its wait must cover all earlier ones, so a kernel that skips its own may not end before them.
struct Overlap {
    const u32 pace;
    __device__ explicit Overlap(const Hints &hints) : pace(hints.pace) {
        if (pace == RELAYS ? !is_first_block() : pace != SIGNALS_LATE) signal_next_kernel();
    }
    __device__ ~Overlap() {
        if (pace & SKIPS_WAIT && threadIdx.x == 0 && is_first_block()) await_previous_kernel();
    }
};
