// Asynchronous copies and warp-wide products. Shared memory is named by 32-bit addresses.
extern __shared__ __align__(128) char shared_memory[];
INLINE u32 shared_base() { return (u32)__cvta_generic_to_shared(shared_memory); }

#if __CUDA_ARCH__ >= 800
// Copies 16 bytes, or writes zeros.
INLINE void copy_piece(u32 to, const void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(exists ? 16 : 0)
                 : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int pending> INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
    __syncthreads();
}
INLINE void await_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#else // Turing copies through registers, at once.
INLINE void copy_piece(u32 to, const void *from, bool exists) {
    uint4 piece = {};
    if (exists) piece = *(const uint4 *)from;
    *(uint4 *)(shared_memory + (to - shared_base())) = piece;
}
INLINE void commit_copies() {}
template <int pending> INLINE void await_copies() { __syncthreads(); }
INLINE void await_own_copies() {}
#endif

INLINE void load_matrices(u32 (&to)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

// sums[16x8] += a[16xK] b[8xK]^T, where K numbers take 32 bytes. Sum i of a lane is row
// lane/4 + 8*(i/2), column 2*(lane%4) + i%2.
struct tf32;
#define MMA(k_size, type)                                                                          \
    asm("mma.sync.aligned.m16n8k" k_size ".row.col.f32." type "." type ".f32"                      \
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                         \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
template <class T = In0> INLINE void mma(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
    if constexpr (same<T, tf32>) MMA("8", "tf32");
    else if constexpr (same<T, f16>) MMA("16", "f16");
    else MMA("16", "bf16");
#else
    if (!same<T, f16>) __trap(); // Turing has only FP16 products, of half the K
    UNROLL
    for (int half = 0; half < 2; half++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
            " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}
