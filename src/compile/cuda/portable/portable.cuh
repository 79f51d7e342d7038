// Asynchronous copies and warp-wide products. Shared memory is named by 32-bit addresses.
extern __shared__ __align__(128) char shared_memory[];
INLINE u32 shared_base() { return (u32)__cvta_generic_to_shared(shared_memory); }
INLINE u32 shared_size() {
    u32 bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    return bytes;
}

// A copy of 4, 8 or 16 bytes, or of zeros where the source does not exist. It is under way once it
// is started and then handed over. With `is_wanted` false it does nothing, at no cost of a branch.
#if __CUDA_ARCH__ >= 800
#define START_COPY(kind)                                                                           \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %4, 0; @p cp.async." kind                         \
                 " [%0], [%1], %2, %3; }" ::"r"(to),                                               \
                 "l"(from), "n"(bytes), "r"(exists ? bytes : 0), "r"((int)is_wanted)               \
                 : "memory")
template <int bytes = 16> struct Copy {
    __device__ __forceinline__ void start(u32 to, const void *from, bool exists, bool is_wanted) {
        if constexpr (bytes == 16) START_COPY("cg.shared.global.L2::128B");
        else START_COPY("ca.shared.global");
    }
    __device__ void hand_over(u32, bool) const {}
};
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int pending> INLINE void await_own_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}
#else // Turing copies through registers.
template <int bytes = 16> struct Copy {
    struct __align__(bytes) Piece {
        u32 words[bytes / 4];
    }
    piece;
    __device__ __forceinline__ void start(u32, const void *from, bool exists, bool is_wanted) {
        piece = {};
        if (exists && is_wanted) piece = *(const Piece *)from;
    }
    __device__ void hand_over(u32 to, bool is_wanted) const {
        if (is_wanted) *(Piece *)(shared_memory + (to - shared_base())) = piece;
    }
};
INLINE void commit_copies() {}
template <int pending> INLINE void await_own_copies() {}
#endif

// A block's warps form TEAMS teams, each with a part of the sum and a barrier of its own.
constexpr int TEAM_THREADS = THREADS / TEAMS;
INLINE int own_team() { return TEAMS > 1 ? threadIdx.x / TEAM_THREADS : 0; }
INLINE u32 place_in_team() { return TEAMS > 1 ? threadIdx.x % TEAM_THREADS : threadIdx.x; }
INLINE void sync_team() {
    if (TEAM_THREADS == 32) __syncwarp();
    else if (TEAMS == 1) __syncthreads();
    else asm volatile("bar.sync %0, %1;" ::"r"(1 + own_team()), "n"(TEAM_THREADS) : "memory");
}

// Brings the next kernel's weights into the L2 cache. Every thread calls it. Without Hopper's bulk
// requests, it pays only for small weights, whose kernel would mostly wait for them.
INLINE void prefetch_upcoming(const Hints &hints) {
    if (OVERLAPS) {
        if (threadIdx.x == 0) hints.prefetch();
        return;
    }
    constexpr u32 granule = 64, most_bytes = 3 << 20;
    const u64 round = (u64)granule * THREADS * gridDim.x;
    const u64 end = hints.upcoming_bytes <= most_bytes ? min(hints.upcoming_bytes, 8 * round) : 0;
#pragma unroll 1
    for (u64 at = granule * ((u64)blockIdx.x * THREADS + threadIdx.x); at < end; at += round)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(hints.upcoming + at));
}

INLINE void load_matrices(u32 (&to)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}
INLINE void load_transposed_matrices(u32 (&to)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

// The column of a product that a row of its right operand is to make. With column run q + 2j + e of
// each 4 run in row 8j + 2q + e, a lane's sums are `run` neighbours.
template <int run> INLINE int column_in_row(int row) {
    const int e_and_group = row & ~(4 * run - 2), j = row >> 3 & run / 2 - 1, q = row >> 1 & 3;
    return e_and_group | 2 * j | run * q;
}

// sums[16x8] += a[16xK] b[8xK]^T, where K numbers take 32 bytes. Sum i of a lane is row
// lane/4 + 8*(i/2), column 2*(lane%4) + i%2. Of a float, only its TF32 part counts.
#define MMA(shape, types, kind)                                                                    \
    asm("mma.sync.aligned." shape ".row.col." types                                                \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
template <class T = In0> INLINE void mma(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
    if constexpr (same<T, float>) MMA("m16n8k8", "f32.tf32.tf32.f32", "+f");
    else if constexpr (same<T, f8>) MMA("m16n8k32", "f32.e4m3.e4m3.f32", "+f");
    else if constexpr (same<T, f16>) MMA("m16n8k16", "f32.f16.f16.f32", "+f");
    else MMA("m16n8k16", "f32.bf16.bf16.f32", "+f");
#else
    if (!same<T, f16>) __trap(); // Turing's only floats are FP16, and it takes half the K
    UNROLL
    for (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

// As mma, with half the K.
template <class T = In0> INLINE void half_mma(float (&sums)[4], u32 a0, u32 a1, u32 b) {
#define HALF_MMA(types)                                                                            \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." types                                              \
        ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                 \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a0), "r"(a1), "r"(b))
    if constexpr (same<T, f16>) HALF_MMA("f16.f16");
    else HALF_MMA("bf16.bf16");
}

#define QUARTER_MMA(type)                                                                          \
    asm("mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"     \
        : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])                                         \
        : "r"(a[i]), "r"(i / 2 ? b1 : b0))
template <class T = In0> INLINE void mma(i32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
    if constexpr (same<T, u8>) MMA("m16n8k32", "s32.u8.s8.s32", "+r");
    else MMA("m16n8k32", "s32.s8.s8.s32", "+r");
#else
    UNROLL
    for (int i = 0; i < 4; i++) {
        if constexpr (same<T, u8>) QUARTER_MMA("u8");
        else QUARTER_MMA("s8");
    }
#endif
}
