// What tactics share in writing a candidate.
#pragma once

#include "base/number.h"
#include "compile/cuda/codegen.h"
#include "compile/cuda/tactic.h"

typedef struct {
    bz_candidates *list;
    FILE *source;
    bz_candidate candidate;
    size_t source_size;
} bz_kernel_writer;

// Starts a candidate of `blocks` (times `cluster`) blocks. Its source then has common.cuh,
// hints.cuh, the node's Buffers, THREADS, CLUSTER, OVERFLOW_TEST, and Number, the kind of the first
// operand. False means that there is nothing to write: memory ran out, or the list already has that
// name.
bool bz_begin_kernel(bz_kernel_writer *kernel, bz_candidates *list, const bz_node *node,
                     int64_t blocks, int threads, int cluster, const char *name_format, ...)
    BZ_PRINTF(7);
// Adds the embedded files, whose names are separated by spaces, and offers the candidate.
void bz_end_kernel(bz_kernel_writer *kernel, const char *files, double estimate);

// constexpr index NAME = value;  for each {"NAME", value}.
typedef struct {
    const char *name;
    int64_t value;
} bz_definition;
void bz_write_definitions(FILE *source, const bz_definition *definitions);
#define BZ_DEFINE(source, ...) bz_write_definitions(source, (bz_definition[]){__VA_ARGS__, {0}})
// What kernels/redo.cuh needs, with the EPSILON and KEEPS_MEAN of a product's normalised input.
void bz_define_redo(FILE *source, const bz_node *node, bool on_tensor_cores);
// An attention's SCALE, and SCALE_LOG2, which is that times log2(e), where `buffers` is in scope,
// and biased(score, scale, bias).
void bz_define_scale(const bz_kernel_writer *kernel);
// IN_H, IN_W, OUT_H, OUT_W, and KERNEL_, STRIDE_, DILATION_ and PAD_ with H and W.
void bz_define_window(FILE *source, const bz_node *node);

// How much of the input's axis lies under so many neighbouring results.
static inline int64_t bz_window_reach(const bz_window *window, int axis, int64_t results) {
    return (results - 1) * window->stride[axis] +
           (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
}
// The largest power of two that divides `count`, up to `most`, which is one.
int bz_width_dividing(int64_t count, int most);
// The smallest power of two from `least` to `most` that reaches `count`, or else `most`.
int bz_power_reaching(int64_t count, int least, int most);
// How many blocks of a cluster should share the work of each of `blocks`, if it can be cut in
// `most`.
int bz_cluster_for(const bz_target *gpu, int64_t blocks, int64_t most);
// How many elements of the node's narrowest type fill 16 bytes, up to 8.
int bz_full_width(const bz_node *node);
// Microseconds for a kernel that waits only on memory.
double bz_memory_estimate(const bz_node *node);
