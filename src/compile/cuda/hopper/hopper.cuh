// Hopper's asynchronous machinery as inline PTX. Shared memory is named by 32-bit addresses.
struct __align__(64) TensorMap {
    char opaque[128];
};

// Aligned to the 1024 bytes over which the 128-byte swizzle repeats.
extern __shared__ __align__(1024) char shared_memory[];
INLINE u32 shared_base() { return (u32)__cvta_generic_to_shared(shared_memory); }
// The same for all lanes, in a way that the compiler can see.
INLINE int warp_number() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
INLINE void sync_threads(int count, int team = 0) {
    asm volatile("bar.sync %1, %0;" ::"r"(count), "r"(1 + team) : "memory");
}

// Warpgroups that only issue loads give their registers to those that multiply.
template <int count> INLINE void give_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}
template <int count> INLINE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

// ---- Barriers in shared memory, 8 bytes each ----

INLINE void barrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}
INLINE void barrier_publish() {
    asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::
                     : "memory");
}
INLINE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// Arrives, and holds the phase open until `bytes` more have been delivered.
INLINE void barrier_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}
// On a fresh barrier, parity 1 passes at once.
INLINE void barrier_wait(u32 barrier, int parity) {
    asm volatile("{ .reg .pred done; retry:"
                 "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra retry; }"
                 :
                 : "r"(barrier), "r"(parity)
                 : "memory");
}

// A place in a ring of buffers, each with a `full` and an `empty` barrier.
template <int slots> struct Ring {
    int slot, parity;
    __device__ explicit Ring(u32 turn) : slot(turn % slots), parity(turn / slots & 1) {}
    __device__ void advance(int by = 1) {
        slot += by;
        if (slot >= slots) slot -= slots, parity ^= 1;
    }
};

// ---- Clusters ----

INLINE void sync_cluster() {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
INLINE u32 in_block(u32 address, int rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}
INLINE void barrier_arrive_in_cluster(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
// Delivers 16 bytes to another block, counting them on that block's barrier.
INLINE void send(u32 to, u32 barrier, const float *four) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                 " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
                 "r"(barrier), "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3])
                 : "memory");
}

// ---- Tensor maps. What is out of range arrives as zeros, and counts towards the bytes. ----

#define TENSOR_COPY(kind)                                                                          \
    "cp.async.bulk.tensor." kind ".shared::cluster.global.mbarrier::complete_tx::bytes"
INLINE void prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}
INLINE void load_tile(u32 to, const TensorMap &map, u32 barrier, int column, int row) {
    asm volatile(TENSOR_COPY("2d") " [%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(&map),
                 "r"(barrier), "r"(column), "r"(row)
                 : "memory");
}
// To the same place, and the same barrier, in both blocks of a cluster.
INLINE void load_tile_for_pair(u32 to, const TensorMap &map, u32 barrier, int column, int row) {
    asm volatile(TENSOR_COPY("2d") ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
                 "l"(&map), "r"(barrier), "r"(column), "r"(row), "h"((u16)3)
                 : "memory");
}
INLINE void load_tile(u32 to, const TensorMap &map, u32 barrier, int a, int b, int c, int d) {
    asm volatile(TENSOR_COPY("4d") " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to), "l"(&map),
                 "r"(barrier), "r"(a), "r"(b), "r"(c), "r"(d)
                 : "memory");
}
// One tap of consecutive windows, the first of which has its corner at (x, y).
INLINE void load_windows(u32 to, const TensorMap &map, u32 barrier, int channel, int x, int y,
                         int image, unsigned short tap_x, unsigned short tap_y) {
    asm volatile(
        TENSOR_COPY("4d.im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(tap_x), "h"(tap_y)
        : "memory");
}

// Both the address and the size are multiples of 16.
INLINE void prefetch_bytes(const void *from, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// ---- Tensor cores ----
// Sum i of a thread is row lane/4 + 8*(i/2%2) of its warp's 16, column 8*(i/4) + 2*(lane%4) + i%2.

// A tile of 128-byte rows with the 128-byte swizzle. Thirty-two bytes on is +2 along a row, and 16
// rows are +128. A transposed operand of over 64 columns goes on in tiles `next_tile` bytes apart.
// The swizzle follows the address, so a tile may start at any row, and each eight rows may lie any
// `pitch` from the next.
INLINE u64 tile_descriptor(u32 address, u32 next_tile = 1024, u32 pitch = 1024) {
    return (address & 0x3FFFF) >> 4 | (u64)next_tile / 16 << 16 | (u64)pitch / 16 << 32 |
           1ull << 62;
}
// In such a tile, the address from which a lane loads its part of the first 16x16 operand. The
// k-th operand is at this ^ 32k.
INLINE u32 operand_address(u32 tile, int row, int lane) {
    return tile + 128 * row + 16 * (lane / 16 ^ row & 7);
}
INLINE void load_operand(u32 (&to)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}
INLINE void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int pending> INLINE void mma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}
// Keeps the compiler from moving uses of these registers across a fence or a wait.
template <int n> INLINE void pin(float (&registers)[n]) {
    UNROLL
    for (int i = 0; i < n; i++) asm volatile("" : "+f"(registers[i])::"memory");
}
template <int n> INLINE void pin(u32 (&registers)[n]) {
    UNROLL
    for (int i = 0; i < n; i++) asm volatile("" : "+r"(registers[i])::"memory");
}
template <int n> INLINE void pin(int (&registers)[n]) {
    UNROLL
    for (int i = 0; i < n; i++) asm volatile("" : "+r"(registers[i])::"memory");
}
// Even a product that starts a sum names its registers as inputs, which keeps their last values
// alive unless they are cleared.
template <class Sum, int blocks, int n> INLINE void clear(Sum (&sums)[blocks][n]) {
    UNROLL
    for (int i = 0; i < blocks * n; i++) sums[i / n][i % n] = 0;
}
template <class Row, int n> INLINE void pin(Row (&rows)[n]) {
    UNROLL
    for (int i = 0; i < n; i++) pin(rows[i]);
}
