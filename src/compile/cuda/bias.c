#include "compile/cuda/bias.h"

#include "compile/cuda/candidate.h"

static int64_t key_count(const bz_node *node) { return node->in[1].shape.dims[2]; }

void bz_write_bias_reader(FILE *source, const bz_node *node) {
    for (int i = BZ_FIRST_BIAS; i < node->main_count; i++)
        bz_cuda_write_reader(source, node, i, key_count(node), 1);
    fputs("INLINE float bias_of(const Buffers &buffers, index row, index key) {\n"
          "    float sum = -0.f, term[1];\n",
          source);
    for (int i = BZ_FIRST_BIAS; i < node->main_count; i++)
        fprintf(source, "    read%d(buffers, row, key, term), sum += term[0];\n", i);
    fputs("    return sum;\n}\n", source);
}

// As kernels/bias.cuh has them.
typedef struct {
    int run, serves;
    bool is_steady;
} term_loads;

// A row may be read on into its padding.
static int run_along_keys(bz_view term, int64_t keys, int key_run) {
    bz_view padded = term;
    const int last = term.layout.digits - 1;
    if (last >= 0 && term.layout.sizes[last] == keys) {
        padded.layout.sizes[last] = bz_round_up(keys, key_run);
        if (bz_layout_fits(&padded.layout, term.value->elements))
            return bz_cuda_run_length(&padded, key_run);
    }
    return bz_cuda_run_length(&term, bz_width_dividing(keys, key_run));
}

static term_loads loads_of(const bz_node *node, int operand, bz_bias_tiling tiling) {
    const bz_view term = node->in[operand];
    const int64_t keys = key_count(node);
    const bz_key_pattern pattern = bz_key_pattern_of(&term.layout, keys);
    term_loads loads = {.run = run_along_keys(term, keys, tiling.key_run),
                        .is_steady = tiling.keys % pattern.period == 0};
    const int shared = bz_width_dividing(pattern.repeats | tiling.keys, 256);
    loads.serves = shared >= 4 * tiling.key_run ? shared / 4
                   : shared > 1                 ? (int)bz_min(shared, tiling.key_run)
                                                : loads.run;
    if (pattern.period == 1) loads.serves = tiling.keys / 4;
    return loads;
}

void bz_define_bias(FILE *source, const bz_node *node, bz_bias_tiling tiling) {
    BZ_DEFINE(source, {"BIASED", node->main_count > BZ_FIRST_BIAS}, {"BIAS_KEYS", tiling.keys},
              {"KEY_RUN", tiling.key_run});
    for (int term = 0; term < BZ_MOST_BIAS_TERMS; term++) {
        const int operand = BZ_FIRST_BIAS + term;
        if (operand >= node->main_count) {
            fprintf(source, "typedef void BiasTerm%d;\n", term);
            continue;
        }
        const term_loads loads = loads_of(node, operand, tiling);
        char position[16];
        snprintf(position, sizeof position, "bias_at%d", term);
        bz_cuda_write_position(source, position, &node->in[operand].layout, key_count(node));
        fprintf(source,
                "struct BiasTerm%d {\n    typedef In%d Type;\n"
                "    static constexpr int RUN = %d, SERVES = %d, IS_STEADY = %d;\n"
                "    INLINE const Type *at(const Buffers &buffers, index row, index key) {\n"
                "        return buffers.in%d + %s(row, key);\n    }\n};\n",
                term, operand, loads.run, loads.serves, loads.is_steady, operand, position);
    }
}

int bz_bias_registers(const bz_node *node, bz_bias_tiling tiling) {
    int64_t count = 0;
    for (int i = BZ_FIRST_BIAS; i < node->main_count; i++) {
        const term_loads loads = loads_of(node, i, tiling);
        const int64_t bytes = loads.run * (int64_t)brazen_dtype_size(node->in[i].value->dtype);
        count += 2 * (tiling.keys / 4 / loads.serves * bz_ceil_div(bytes, 4) + 2);
    }
    return (int)count;
}
