#include "compile/cuda/candidate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool bz_begin_kernel(bz_kernel_writer *kernel, bz_candidates *list, const bz_node *node,
                     int64_t blocks, int threads, int cluster, const char *name_format, ...) {
    *kernel = (bz_kernel_writer){
        .list = list,
        .candidate = {.grid = {(unsigned)bz_max(blocks, 1), 1, (unsigned)cluster},
                      .threads = (unsigned)threads,
                      .cluster = cluster > 1 ? (unsigned)cluster : 0}};
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(kernel->candidate.name, sizeof kernel->candidate.name, name_format, arguments);
    va_end(arguments);
    for (int i = 0; i < list->list.count; i++)
        if (strcmp(list->list.items[i].name, kernel->candidate.name) == 0) return false;
    if (blocks > INT32_MAX) return false;
    kernel->source = open_memstream(&kernel->candidate.source, &kernel->source_size);
    list->out_of_memory |= !kernel->source;
    if (!kernel->source) return false;
    if (node->params.in_double) fputs("#define IN_DOUBLE\n", kernel->source);
    fputs(bz_cuda_source("common.cuh"), kernel->source);
    fputs(bz_cuda_source("hints.cuh"), kernel->source);
    bz_cuda_write_buffers(kernel->source, node, list->step->scalars.count);
    const bool on_floats = node->main_count == 0 || bz_is_float(node->in[0].value->dtype);
    fprintf(kernel->source, "typedef %s Number;\n", on_floats ? "real" : "i64");
    BZ_DEFINE(kernel->source, {"THREADS", threads}, {"CLUSTER", cluster},
              {"OVERFLOW_TEST", list->step->overflow_test});
    return true;
}

void bz_end_kernel(bz_kernel_writer *kernel, const char *files, double estimate) {
    for (; *files; files += *files == ' ') {
        char name[64];
        const size_t length = strcspn(files, " ");
        snprintf(name, sizeof name, "%.*s", (int)length, files);
        fputs(bz_cuda_source(name), kernel->source);
        files += length;
    }
    kernel->candidate.estimate = estimate;
    const bool is_written = !ferror(kernel->source);
    const bool is_whole = fclose(kernel->source) == 0 && is_written && kernel->candidate.source;
    bz_candidate *slot = is_whole ? BZ_PUSH(&kernel->list->arena, &kernel->list->list) : NULL;
    if (slot) *slot = kernel->candidate;
    else free(kernel->candidate.source);
    kernel->list->out_of_memory |= !slot;
}

void bz_free_candidates(bz_candidates *candidates) {
    for (int i = 0; i < candidates->list.count; i++) free(candidates->list.items[i].source);
    bz_arena_free(&candidates->arena);
    *candidates = (bz_candidates){0};
}

void bz_write_definitions(FILE *source, const bz_definition *definitions) {
    for (; definitions->name; definitions++)
        fprintf(source, "constexpr index %s = %" PRId64 ";\n", definitions->name,
                definitions->value);
}

void bz_define_redo(FILE *source, const bz_node *node, bool on_tensor_cores) {
    const bz_op_params *params = &node->params;
    bz_cuda_write_float(source, "EPSILON", params->epsilon);
    fprintf(source, "#define KEEPS_MEAN %d\n", params->keeps_mean);
    if (bz_elements(node->in[0].shape) == 0 ||
        !(params->skips_zero_weights || (params->normalize_input && on_tensor_cores)))
        return;
    const brazen_shape x = node->in[0].shape, w = node->in[1].shape;
    if (params->skips_zero_weights) fputs("#define SKIPS_ZERO_WEIGHTS\n", source);
    fputs("#define REDOES\nnamespace slow {\n", source);
    bz_define_window(source, node);
    BZ_DEFINE(source, {"GROUP_CHANNELS", w.dims[w.rank - 1]},
              {"FILTERS", w.dims[0] / bz_max(params->groups, 1)},
              {"EDGE", params->pad_mode == BZ_PAD_EDGE}, {"RELU_INPUT", params->relu_input},
              {"NORMALIZE", params->normalize_input});
    const int64_t columns[] = {x.dims[x.rank - 1], bz_elements_between(w, 1, w.rank), w.dims[0]};
    for (int i = 0; i < 3; i++) bz_cuda_write_reader(source, node, i, columns[i], 1);
    fputs("}\n", source);
}

void bz_define_scale(const bz_kernel_writer *kernel) {
    const int first = kernel->list->step->first_extra;
    fprintf(kernel->source,
            "#define SCALE float_of(buffers.scalars[%d])\n"
            "#define SCALE_LOG2 float_of(buffers.scalars[%d])\n",
            first, first + 1);
    const bool masks = kernel->list->step->node.params.bias_masks;
    fprintf(kernel->source,
            "INLINE float biased(float score, float scale, float bias) {\n"
            "    return %s && bias <= float_of(%#" PRIx32
            ") ? bias : fmaf(score, scale, bias);\n}\n",
            masks ? "true" : "false", bz_float_bits(BZ_MASKING_BIAS));
}

void bz_define_window(FILE *source, const bz_node *node) {
    const bool slides = node->params.window.size[0] > 0;
    const bz_window window = slides ? node->params.window : (bz_window){{1, 1}, {1, 1}, {1, 1}};
    const int64_t ones[] = {1, 1, 1};
    const int64_t *in = node->shape.rank == 4 ? node->in[0].shape.dims : ones;
    const int64_t *out = node->shape.rank == 4 ? node->shape.dims : ones;
    BZ_DEFINE(source, {"IN_H", in[1]}, {"IN_W", in[2]}, {"OUT_H", out[1]}, {"OUT_W", out[2]},
              {"KERNEL_H", window.size[0]}, {"KERNEL_W", window.size[1]},
              {"STRIDE_H", window.stride[0]}, {"STRIDE_W", window.stride[1]},
              {"DILATION_H", window.dilation[0]}, {"DILATION_W", window.dilation[1]},
              {"PAD_H", window.pad_before[0]}, {"PAD_W", window.pad_before[1]});
}

int bz_width_dividing(int64_t count, int most) {
    const int64_t both = count | most;
    return (int)(both & -both);
}

int bz_power_reaching(int64_t count, int least, int most) {
    int power = least;
    while (power < count && power < most) power *= 2;
    return power;
}

int bz_cluster_for(const bz_target *gpu, int64_t blocks, int64_t most) {
    int cluster = 1;
    while (gpu->has_clusters && cluster < 8 && 2 * cluster <= most &&
           blocks * cluster < gpu->multiprocessors)
        cluster *= 2;
    return cluster;
}

int bz_full_width(const bz_node *node) {
    bool is_narrow = node->main_count > 0 && brazen_dtype_size(node->in[0].value->dtype) <= 2;
    for (int i = 0; i < node->out_count; i++)
        is_narrow |= brazen_dtype_size(node->out[i].value->dtype) <= 2;
    return is_narrow ? 8 : 4;
}

double bz_memory_estimate(const bz_node *node) { return 1.5 + bz_node_bytes(node) / 2.5e6; }
