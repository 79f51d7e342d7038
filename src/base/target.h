// Targets: the kinds of device that plans are made for. Code asks what a target can do, never which
// one it is.
#pragma once

#include <brazen/runtime.h>

// The first is for a plan of a later release, which nothing here can run.
typedef enum { BZ_UNKNOWN_TARGET, BZ_CPU, BZ_CUDA } bz_target_kind;

// A device's record has its own numbers. A plan's has those that it assumed.
typedef struct {
    char name[16]; // "cpu" or "sm_NN"
    bz_target_kind kind;

    // What passes plan for.
    bool has_tensor_cores;       // products of narrow floats are far faster than those of FP32
    bool has_fast_tf32;          // so much faster than FP32 that split FP32 products pay
    bool has_fp8;                // in its tensor cores
    bool has_costly_steps;       // starting a step costs more than repeating a little work
    bool normalizes_in_products; // a LayerNorm on the way into a product is nearly free
    int k_multiple;              // of products that need no padded copy
    int least_grouped_norm;      // elements from which GroupNorm walks whole pixels; 0 is never

    // For GPUs alone.
    int sm; // 90 for an H100
    int multiprocessors;
    int shared_bytes;     // the most that a block may ask for, on any GPU that runs its code
    int own_shared_bytes; // on this very kind
    int cuda_version;     // of a device's driver or a plan's compiler: 13000 for 13.0; 0 if unknown
    bool lacks_bf16_products, lacks_async_copies;
    bool overlaps_kernels; // programmatic dependent launch
    bool has_clusters;
    bool has_warpgroups; // Hopper's tensor maps and wgmma
    bool is_exclusive;   // its code uses instructions that later GPUs lack
} bz_target;

extern const bz_target bz_cpu_target;
// What a plan is fused for when a CPU shows how any GPU would round.
extern const bz_target bz_common_gpu_target;

// A typical device of that name. Any other name gives BZ_UNKNOWN_TARGET, as does a GPU that is too
// old.
bz_target bz_target_named(const char *name);
bz_target bz_cuda_target(int sm);

static inline bool bz_is_gpu(const bz_target *target) { return target->kind == BZ_CUDA; }
// It came with BF16.
static inline bool bz_has_tf32(const bz_target *target) {
    return target->has_tensor_cores && !target->lacks_bf16_products;
}
bool bz_same_target(const bz_target *a, const bz_target *b); // by name
// Whether the device has the instructions of code that was compiled for `target`.
bool bz_code_runs_on(const bz_target *target, const bz_target *device);
// What a plan for `target` assumes, when it is made for a device that runs its code. Only
// the device's own target gets the driver's CUDA version, which then chooses the compiler.
bz_target bz_target_on(const bz_target *target, const bz_target *device);
