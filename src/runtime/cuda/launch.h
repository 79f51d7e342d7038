// Launching the kernels of steps, alone or as a graph, and timing them. Plans, the tuner and the
// tests all launch through here, between bz_cuda_enter and bz_cuda_leave.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/cuda/tensor_map.h"

typedef struct {
    void *module, *function;
} bz_kernel;

// Loads code whose entry point is `kernel`. Unloading a zeroed one does nothing.
brazen_status bz_load_kernel(const bz_cuda_gpu *gpu, bz_bytes code, bz_kernel *out,
                             brazen_error *err);
void bz_unload_kernel(bz_kernel *kernel);

typedef struct {
    uint64_t words[16];
} bz_encoded_map;

brazen_status bz_encode_map(const bz_tensor_map *recipe, bz_address buffer, bz_encoded_map *out,
                            brazen_error *err);

// How a kernel meets the one before it, where they overlap. A late signal lets the next kernel
// start only once the one before has ended, and so spares later kernels their wait for that.
typedef enum {
    BZ_WAITS,
    BZ_RUNS_BESIDE,  // it waits only before it ends
    BZ_SIGNALS_LATE, // after its own wait
    BZ_RELAYS,       // both: an idle thread waits, and signals
} bz_pace;

// What a kernel is told of its neighbours, mostly to get more from the L2 cache.
typedef struct {
    bz_address upcoming; // the next kernel's weights, to be fetched meanwhile
    uint64_t upcoming_bytes;
    // Every other step goes from its last tile to its first, and so starts on what is still cached.
    uint32_t backwards;
    uint32_t pace; // a bz_pace
} bz_hints;

// A step's hints start as these, and each constant of the next step is then offered to them.
static inline bz_hints bz_first_hints(int step) { return (bz_hints){.backwards = step % 2}; }
static inline void bz_offer_upcoming(bz_hints *hints, bz_address constant, uint64_t bytes) {
    if (bytes <= hints->upcoming_bytes) return;
    hints->upcoming = constant;
    hints->upcoming_bytes = bytes;
}

// A step has a byte for each bz_fault_kind, which its kernel sets when it meets such a fault.
enum { BZ_FAULT_BYTES = 8 };

// Blocks that share a sum meet in the exchange: 32-bit counters, which are zero between kernels,
// and then their partial sums.
enum {
    BZ_EXCHANGE_COUNTERS = 1 << 13,
    BZ_EXCHANGE_COUNTER_BYTES = 4 * BZ_EXCHANGE_COUNTERS,
    BZ_MOST_EXCHANGE_BYTES = 20 << 20
};
// On failure too, the caller frees `*out`.
brazen_status bz_allocate_exchange(size_t bytes, void *stream, bz_address *out, brazen_error *err);

typedef struct {
    void *function;
    unsigned grid[3], threads, shared_bytes, cluster;
    bool overlaps; // the kernel itself waits for its predecessor, so it may start early
    int map_count;
    bz_encoded_map maps[BZ_MAX_TENSOR_MAPS];
    // Borrowed: the address of each buffer, that of the step's fault bytes, and its scalars. A
    // kernel of version 1 takes only the buffers.
    uint64_t *words;
    bz_hints hints;
    bz_address exchange;
} bz_launch;

// Some kernels ask for all the shared memory of their own kind of GPU, and can do with less on
// another. `least_bytes` is 0 for the rest.
static inline void bz_fit_shared_memory(bz_launch *launch, unsigned least_bytes,
                                        const bz_cuda_gpu *gpu) {
    if (least_bytes && launch->shared_bytes > (unsigned)gpu->target.shared_bytes)
        launch->shared_bytes = least_bytes;
}

// Whether code for `target` may start early on that GPU. Graphs record that from CUDA 12.3 on.
static inline bool bz_launches_overlap(const bz_target *target, const bz_cuda_gpu *gpu) {
    return target->overlaps_kernels && gpu->target.cuda_version >= 12030;
}

// Queues them in order, the first after all that the stream holds.
brazen_status bz_queue_launches(const bz_launch *launches, int count, void *stream,
                                brazen_error *err);

// Launches recorded as one graph. Destroying a zeroed one does nothing.
typedef struct {
    void *recorded, *executable;
} bz_cuda_graph;

// Records on `stream`, which nobody else may be using. `nodes` is NULL, or receives each launch's
// node, by which later launches can be given other buffers.
brazen_status bz_record_cuda_graph(const bz_launch *launches, int count, void *stream,
                                   bz_cuda_graph *out, void **nodes, brazen_error *err);
brazen_status bz_record_cuda_copy(bz_address to, bz_address from, size_t bytes, void *stream,
                                  bz_cuda_graph *out, brazen_error *err);
brazen_status bz_patch_cuda_graph(const bz_cuda_graph *graph, void *node, const bz_launch *launch,
                                  brazen_error *err);
void bz_destroy_cuda_graph(bz_cuda_graph *graph);

// Runs the graphs in turn, `rounds` times after an untimed round. Taking turns spreads a drift of
// the clock evenly. Graph i's times are at `milliseconds + i * rounds`.
brazen_status bz_time_cuda_graphs(const bz_cuda_graph *graphs, int count, int rounds, void *stream,
                                  double *milliseconds, brazen_error *err);
// The mean of the middle half, which is finer than the timer's tick. Sorts the numbers.
double bz_typical(double *numbers, int count);
