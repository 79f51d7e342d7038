#include "compile/cuda/draft.h"

#include <inttypes.h>
#include <string.h>

bool bz_begin_draft(bz_kernel_draft *draft, bz_candidates *list, const bz_node *node,
                    int64_t blocks, int threads, int cluster, const char *name_format, ...) {
    *draft = (bz_kernel_draft){.list = list,
                               .candidate = {.grid = {(unsigned)blocks, 1, (unsigned)cluster},
                                             .threads = (unsigned)threads,
                                             .cluster = cluster > 1 ? (unsigned)cluster : 0}};
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(draft->candidate.name, sizeof draft->candidate.name, name_format, arguments);
    va_end(arguments);
    for (int i = 0; i < list->list.count; i++)
        if (strcmp(list->list.items[i].name, draft->candidate.name) == 0) return false;
    draft->source = blocks <= INT32_MAX ? bz_begin_candidate(list) : NULL;
    if (!draft->source) return false;
    bz_cuda_write_buffers(draft->source, node);
    const bool on_floats = node->main_count == 0 || bz_is_float(node->in[0].value->dtype);
    fprintf(draft->source, "typedef %s Number;\n", on_floats ? "float" : "i64");
    BZ_DEFINE(draft->source, {"THREADS", threads}, {"BLOCKS", cluster});
    return true;
}

void bz_end_draft(bz_kernel_draft *draft, const char *files, double estimate) {
    for (; *files; files += *files == ' ') {
        char name[64];
        const size_t length = strcspn(files, " ");
        snprintf(name, sizeof name, "%.*s", (int)length, files);
        fputs(bz_cuda_source(name), draft->source);
        files += length;
    }
    draft->candidate.estimate = estimate;
    bz_offer_candidate(draft->list, draft->source, &draft->candidate);
}

void bz_write_definitions(FILE *source, const bz_definition *definitions) {
    for (; definitions->name; definitions++)
        fprintf(source, "constexpr index %s = %" PRId64 ";\n", definitions->name,
                definitions->value);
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

int bz_full_width(const bz_node *node) {
    bool is_narrow = node->main_count > 0 && brazen_dtype_size(node->in[0].value->dtype) <= 2;
    for (int i = 0; i < node->out_count; i++)
        is_narrow |= brazen_dtype_size(node->out[i].value->dtype) <= 2;
    return is_narrow ? 8 : 4;
}

double bz_memory_estimate(const bz_node *node) { return 1.5 + bz_node_bytes(node) / 2.5e6; }
