// The passes, in order. Within a pass, the first rule that fires on a node wins.
#include "base/words.h"
#include "passes/dump.h"
#include "passes/recognize.h"
#include "passes/rules.h"

#include <string.h>

// Later passes can then compare values by identity, and meet one spelling of each function.
static const bz_rule clean[] = {
    {"simplify", &bz_op_map, bz_simplify_epilogue},
    {"drop-copy", &bz_op_map, bz_drop_copy},
    {"signs", &bz_op_concat, bz_move_signs_past_concat},
    {"added-in-place", &bz_op_concat, bz_pad_what_is_added},
    {"concat-as-view", &bz_op_concat, bz_concat_as_view},
    {"share", NULL, bz_share_equal_nodes},
};

// Before folding, so that a scale on q goes to Attention and leaves the weights as they are.
static const bz_rule recognize[] = {
    {"norm", &bz_op_map, bz_find_norm},
    {"centring", &bz_op_norm, bz_find_centring},
    {"attention", &bz_op_matmul, bz_find_attention},
    {"rounded-floats", NULL, bz_multiply_rounded_floats},
};

// Before folding, since it may bring a LayerNorm next to its Linear.
static const bz_rule rolls[] = {{"rolls", &bz_op_concat, bz_merge_rolls}};

static const bz_rule fold[] = {
    {"pad", &bz_op_conv, bz_fold_pad},
    {"scale", &bz_op_map, bz_fold_scale},
    {"branches", &bz_op_map, bz_merge_branches},
    {"norm-affine", &bz_op_linear, bz_fold_norm_affine},
    {"share", NULL, bz_share_equal_nodes},
};

static const bz_rule trim[] = {
    {"unread-rows", NULL, bz_drop_unread_rows},
    {"concat-parts", &bz_op_concat, bz_read_concat_parts},
    {"unread-padding", &bz_op_pad, bz_drop_unread_padding},
    {"fill-alone", &bz_op_pad, bz_read_fill_alone},
    {"unread-boxes", &bz_op_nms, bz_stop_suppressing_early},
    {"pool-axes", &bz_op_pool, bz_separate_pool},
    {"pool-gathered", &bz_op_gather, bz_gather_before_pooling},
    {"hoist", NULL, bz_hoist_repeated_part},
    {"share", &bz_op_concat, bz_share_equal_nodes},
};

// Once each chain is trimmed, since a batch serves all of its readers.
static const bz_rule repeats[] = {
    {"repeats", NULL, bz_batch_repeats},
    {"concat-as-view", &bz_op_concat, bz_concat_as_view},
};

// While transposed convolutions are still narrow: merging a 1x1 into one widens its input.
static const bz_rule transposed[] = {{"transposed", &bz_op_conv, bz_merge_transposed_into_conv}};

static const bz_rule merge[] = {
    {"concat", NULL, bz_split_over_concat},
    {"chain", &bz_op_linear, bz_merge_into_producer},
    {"sum", &bz_op_linear, bz_distribute_over_sum},
    {"resize", &bz_op_linear, bz_multiply_before_resizing},
    {"pointwise", &bz_op_conv, bz_merge_pointwise_into_conv},
};

// Once each branch is as narrow as it gets. What is joined may then merge further.
static const bz_rule siblings[] = {{"siblings", NULL, bz_merge_siblings}};

static const bz_rule tables[] = {
    {"tokens", &bz_op_concat, bz_fold_tokens},
    {"correlation", &bz_op_concat, bz_find_correlation},
    {"addends", &bz_op_map, bz_join_addends},
    {"halves", NULL, bz_split_columns},
    {"align-slices", NULL, bz_align_slices},
    {"heads", &bz_op_attention, bz_find_heads},
    {"bias-in-heads", &bz_op_attention, bz_move_bias_into_heads},
    {"bias-terms", &bz_op_attention, bz_take_bias_terms},
};

// After merging, which may leave far fewer channels to resize.
static const bz_rule upsampling[] = {
    {"phases", &bz_op_conv, bz_merge_upsampling_into_conv},
    {"resize", &bz_op_conv, bz_multiply_before_resizing},
    {"chain", &bz_op_linear, bz_merge_into_producer},
};

// A quantised file's. It comes last, so that no rule above meets a product of levels.
static const bz_rule levels[] = {
    {"read-levels", &bz_op_map, bz_read_levels},
    {"wide-levels", &bz_op_map, bz_skip_wide_levels},
    {"requantize", &bz_op_map, bz_drop_requantizing},
    {"quantize-early", &bz_op_map, bz_quantize_before_moving},
    {"dequantize-late", NULL, bz_dequantize_after_moving},
    {"rolls", &bz_op_concat, bz_merge_rolls},
    {"level-product", NULL, bz_find_level_product},
    {"steps", &bz_op_map, bz_multiply_by_steps},
    {"split-quantized", &bz_op_linear, bz_split_quantized_columns},
    {"share", &bz_op_map, bz_share_equal_nodes},
};

// Types are known from here on.
static const bz_rule prologues[] = {
    {"share", NULL, bz_share_equal_nodes},
    {"gather-early", &bz_op_gather, bz_gather_early},
    {"normalize", &bz_op_linear, bz_normalize_in_linear},
    {"split-pixels", &bz_op_linear, bz_split_pixels},
    {"unread-rows", &bz_op_norm, bz_drop_unread_rows},
    {"open-attention", &bz_op_attention, bz_open_attention},
    {"unroll", &bz_op_reduce, bz_unroll_sum},
    {"relu-input", &bz_op_map, bz_move_relu_into_conv},
};

static const bz_rule epilogues[] = {
    {"fuse", &bz_op_map, bz_fuse_into_producer},
    {"gelu", NULL, bz_find_gelu},
    {"simplify", NULL, bz_simplify_epilogue},
};

// Only once every Map has had its chance to join a producer, which repeats no work.
static const bz_rule leftovers[] = {
    {"fuse", &bz_op_map, bz_fuse_into_producer},
    {"inline", &bz_op_map, bz_inline_map},
    {"join-halves", &bz_op_concat, bz_join_halves},
    {"join-maps", &bz_op_concat, bz_join_maps},
    {"whole-map", &bz_op_concat, bz_map_over_concat},
    {"before-crop", &bz_op_map, bz_map_before_crop},
};

static const bz_rule storage[] = {
    {"rotations", &bz_op_attention, bz_pair_rotations},
    {"gate", &bz_op_linear, bz_factor_gate},
    {"memory-order", &bz_op_norm, bz_norm_in_memory_order},
    {"reading-order", NULL, bz_store_in_reading_order},
    {"store-order", &bz_op_map, bz_walk_in_store_order},
    {"reduce-order", &bz_op_reduce, bz_reduce_in_store_order},
    {"concat-order", &bz_op_concat, bz_concat_in_store_order},
    {"as-read", NULL, bz_store_as_read},
    {"split-table", NULL, bz_split_table},
    {"quantizer-scale", NULL, bz_fold_quantizer_scale},
    {"clamps", NULL, bz_clamp_unstored_levels},
    {"narrow-table", NULL, bz_narrow_table},
    {"bias-table", &bz_op_attention, bz_lay_out_bias},
};

#define PASS(rules)                                                                                \
    { #rules, rules, BZ_COUNT(rules) }
static const bz_pass before_precision[] = {
    PASS(clean),      PASS(recognize),  PASS(rolls), PASS(fold),     PASS(trim),
    PASS(repeats),    PASS(transposed), PASS(merge), PASS(siblings), PASS(merge),
    PASS(upsampling), PASS(tables),     PASS(levels)};
static const bz_pass after_precision[] = {PASS(prologues), PASS(epilogues), PASS(leftovers),
                                          PASS(storage)};

// Stages count from the specialised graph, 0. Choosing the types is one too.
enum { TYPES_STAGE = 1 + BZ_COUNT(before_precision) };

static brazen_status run_passes(bz_graph *graph, const bz_pass *passes, int count, int first_stage,
                                const bz_pass_options *options, brazen_error *err) {
    const int total = TYPES_STAGE + 1 + BZ_COUNT(after_precision);
    for (int i = 0; i < count && !options->unfused; i++) {
        BZ_TRY(bz_progress(options->reporter, "optimising", first_stage + i, total, err));
        BZ_TRY(bz_run_pass(graph, &passes[i], options, err));
        BZ_TRY(bz_dump_graph(graph, options, first_stage + i, passes[i].name, err));
    }
    return BRAZEN_OK;
}

static bool has_name(const bz_pass *passes, int count, const char *name) {
    bool found = false;
    for (const bz_pass *pass = passes; pass < passes + count; pass++) {
        found |= strcmp(pass->name, name) == 0;
        for (int i = 0; i < pass->rule_count; i++) found |= strcmp(pass->rules[i].name, name) == 0;
    }
    return found;
}

brazen_status bz_check_pass_names(const char *skipped, brazen_error *err) {
    for (const char *at = skipped; *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(at, ", "), at);
        if (!has_name(before_precision, BZ_COUNT(before_precision), name) &&
            !has_name(after_precision, BZ_COUNT(after_precision), name))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "`skip_passes` names '%s', which is no pass or rule; docs/debugging.md "
                           "lists them",
                           name);
    }
    return BRAZEN_OK;
}

brazen_status bz_recognize(bz_graph *graph, const bz_pass_options *options, brazen_error *err) {
    BZ_TRY(bz_run_pass(graph, &(bz_pass)PASS(clean), options, err));
    return bz_run_pass(graph, &(bz_pass)PASS(recognize), options, err);
}

double bz_count_input_elements(const bz_graph *graph) {
    double count = 1;
    for (int i = 0; i < graph->inputs.count; i++)
        count += (double)bz_elements(graph->inputs.items[i].view.shape);
    return count;
}

static bz_pass_options options_for_merging(const bz_graph *graph, const bz_pass_options *options) {
    bz_pass_options early = *options;
    if (!options->merging) return early;
    early.target = &options->merging->target;
    early.precision = options->merging->precision;
    early.size_ratio = options->merging->input_elements / bz_count_input_elements(graph);
    return early;
}

brazen_status bz_optimize(bz_graph *graph, const bz_pass_options *options, brazen_error *err) {
    BZ_TRY(bz_graph_status(graph, err));
    bz_remove_dead(graph);
    BZ_TRY(bz_dump_graph(graph, options, 0, "specialised", err));
    const bz_pass_options early = options_for_merging(graph, options);
    BZ_TRY(run_passes(graph, before_precision, BZ_COUNT(before_precision), 1, &early, err));
    bz_quantize_products(graph, options);
    bz_choose_precision(graph, options);
    bz_separate_outputs(graph);
    bz_guard_inputs(graph, options);
    BZ_TRY(bz_graph_status(graph, err));
    bz_remove_dead(graph);
    BZ_TRY(bz_dump_graph(graph, options, TYPES_STAGE, "types", err));
    BZ_TRY(run_passes(graph, after_precision, BZ_COUNT(after_precision), TYPES_STAGE + 1, options,
                      err));
    return bz_graph_verify(graph, err);
}
