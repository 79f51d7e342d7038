// Gathers the kernels of the instruction set that includes this.
#pragma once

#include "runtime/cpu/isa/convert.h"
#include "runtime/cpu/isa/functions.h"
#include "runtime/cpu/isa/multiply.h"
#include "runtime/cpu/isa/pixels.h"
#include "runtime/cpu/isa/rows.h"
#include "runtime/cpu/isa/winograd.h"

#define JOIN(a, b) a##b
#define QUOTE(word) #word
#define TABLE(isa) JOIN(bz_cpu_, isa)
#define NAME(isa) QUOTE(isa)
#define LIST_FUNCTION(id, formula) [BZ_##id] = matrix_##id,

const bz_cpu_kernels TABLE(KERNELS) = {
    .name = NAME(KERNELS),
    .lanes = LANES,
    .tile_vectors = TILE_VECTORS,
    .multiply = multiply,
    .depthwise = depthwise,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .copy = matrix_TO_FLOAT,
    .functions = {VECTOR_FUNCTIONS(LIST_FUNCTION)},
    .widen = widen,
    .narrow = narrow,
    .norm = norm,
    .softmax = softmax,
    .weigh_scores = weigh_scores,
    .blend = blend,
    .pool = pool,
};
