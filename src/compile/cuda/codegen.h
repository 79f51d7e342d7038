// Writes the CUDA source that ties a kernel to one node. Only numbers from the model reach it.
//
// Kernels see a tensor as rows of `columns` elements, and work on `width` (a power of two up to 16)
// neighbours in a row, starting at a multiple of `width`, which divides `columns`. The generated
// code moves them in one access where the layout allows it, and one by one where not.
// `index` is int, or long long for a node with 2^31 elements anywhere. `number` below is i64 for
// integers and truths, and else `real`: float, or double in a node that computes in FP64.
#pragma once

#include "graph/core/ops.h"

// The text of a .cu or .cuh file, such as "common.cuh".
const char *bz_cuda_source(const char *name);

// `index`; the element types In0, In1, ..., Out0, ... (float, f16, bf16, i64, ...); and
//     struct Buffers { const In0 *in0; ...; Out0 *out0; ...; u8 *faults; u64 scalars[]; };
// and `Rounding`, which is that of kernels/rounding.cuh where the step rounds its input.
void bz_cuda_write_buffers(FILE *source, const bz_node *node, int scalar_count);
bool bz_cuda_needs_wide_index(const bz_node *node);
// Bytes that a launch must add to that buffer's address. An epilogue's operand comes already at its
// view's start, so that nodes which differ only in their slice of a value share one kernel.
int64_t bz_cuda_buffer_start(const bz_node *node, int buffer);

// For main operand i, whose levels may also be read as floats:
//     INLINE void read<i>(const Buffers &, index row, index column, number (&to)[width]);
void bz_cuda_write_reader(FILE *source, const bz_node *node, int operand, int64_t columns,
                          int width);

// The epilogue, in two halves so that a kernel can load early:
//     struct Fetched; // the epilogue's operands, still in their stored types
//     INLINE void fetch(const Buffers &, index row, index column, Fetched &);
//     INLINE void finish(const Buffers &, index row, index column, const number (&result)[width],
//                        const Fetched &); // computes and stores every output; a Map ignores
//                        `result`
// finish_if(exists, ..., Overflow &) is the same with no branch, for a vector that may lie past an
// edge, and leaves the caller to report an overflow. It is `evaluate`, which gives the outputs'
// numbers as `struct Finished { number out0[width]; ... }`, and then `store_outputs`.
// `fetch` is `fetch_constants`, which may precede the wait, and `fetch_computed`, with its
// arguments. Where no output has over 16 bits, it may use approximations that are finer than their
// rounding.
void bz_cuda_write_epilogue(FILE *source, const bz_node *node, int64_t columns, int width);

//     INLINE float <name>(const Buffers &, float result, const float *operands = 0);
// Its scalars start at `first_scalar`. Returns where the next program's do.
int bz_cuda_write_function(FILE *source, const char *name, const bz_expr *expr, int first_scalar);
// The same for the first output of a node's epilogue, of whose numbers more is known.
int bz_cuda_write_function_of(FILE *source, const char *name, const bz_node *node,
                              int first_scalar);

//     INLINE void read_mapped(const Buffers &, index row, index column, float (&x)[width]);
// The Map's results, from the readers of its operands. Where `buffers` is given, those with a
// negative entry have no reader, and are `x` itself.
void bz_cuda_write_mapped(FILE *source, const bz_node *map, int first_scalar, int width,
                          const int *buffers);

// Whether the term is a literal that reaches the kernel as an argument, and the bits that it has
// there. So are all but those that shape the code, such as an exponent: a model may have learnt
// any other.
bool bz_cuda_is_scalar(const bz_expr *expr, int term);
uint64_t bz_cuda_literal_bits(const bz_term *term, bool in_double);
uint64_t bz_real_bits(double number, bool in_double); // for real_of
uint32_t bz_float_bits(double number);                // of the nearest float

//     INLINE index <name>(index row, index column); // the element's position under `layout`
void bz_cuda_write_position(FILE *source, const char *name, const bz_layout *layout,
                            int64_t columns);
// #define <name> <the nearest float>
void bz_cuda_write_float(FILE *source, const char *name, double number);

// How many of `width` neighbours move in one access.
int bz_cuda_run_length(const bz_view *view, int width);
// Whether the approximations above are allowed.
bool bz_cuda_outputs_are_narrow(const bz_node *node);
