#include "compile/cuda/tensor_cores.h"

#include "compile/cuda/codegen.h"

#include <math.h>
#include <string.h>

const char *bz_mma_type(const bz_node *node) {
    const brazen_dtype dtype = node->in[0].value->dtype;
    if (bz_multiplies_tf32(node)) return "tf32";
    if (bz_multiplies_levels(node))
        return dtype == BRAZEN_F8 ? "e4m3" : dtype == BRAZEN_I8 ? "s8" : "u8";
    return bz_is_narrow_float(dtype) ? bz_type_row(dtype)->in_cuda : NULL;
}

bool bz_has_tensor_core_operands(const bz_node *node) {
    return bz_mma_type(node) && node->in[0].value->elements > 0 && !bz_is_constant(node->in[0]) &&
           bz_is_constant(node->in[1]) && node->params.groups <= 1;
}

bool bz_suits_tensor_cores(const bz_node *node) {
    // With only a few rows, reading the weights is all the work, and plain loads spread it better.
    const int64_t rows = bz_elements_between(node->shape, 0, node->shape.rank - 1);
    return bz_has_tensor_core_operands(node) && rows > 4;
}

bool bz_lies_in_pieces(const bz_view *view) {
    if (bz_elements(view->shape) == 0) return false;
    const int piece = bz_piece_elements(view->value->dtype);
    return view->shape.dims[view->shape.rank - 1] % piece == 0 &&
           bz_cuda_run_length(view, piece) == piece;
}

bz_split_float bz_split(float whole, bool is_left) {
    enum { DROPPED = 0x1FFF }; // the bits that TF32 lacks
    uint32_t bits;
    memcpy(&bits, &whole, sizeof bits);
    if (!(fabsf(whole) < 3.38e38F)) return (bz_split_float){bits & ~(uint32_t)DROPPED};
    bits = (bits + DROPPED / 2 + (bits >> 13 & 1)) & ~(uint32_t)DROPPED;
    float high;
    memcpy(&high, &bits, sizeof bits);
    const uint32_t low = bz_float_to_bf16(whole - high);
    const uint32_t rest = bz_float_to_bf16(is_left ? high : whole);
    return (bz_split_float){bits, is_left ? rest << 16 | low : low << 16 | rest};
}
