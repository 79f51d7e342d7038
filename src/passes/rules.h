// Every rule; optimize.c groups them into passes and puts those in order. Each returns whether it
// changed the graph, and is explained where it is defined.
#pragma once

#include "passes/pass.h"

typedef bool bz_rewrite(bz_graph *graph, bz_node *node, const bz_pass_options *options);

// Before precision is chosen. These expect plain nodes, and Maps with one output.
bz_rewrite bz_share_equal_nodes, bz_drop_copy, bz_concat_as_view, bz_move_signs_past_concat;
bz_rewrite bz_find_norm, bz_find_centring, bz_find_attention, bz_merge_rolls;
bz_rewrite bz_pad_what_is_added, bz_move_bias_into_heads, bz_find_correlation;
bz_rewrite bz_fold_pad, bz_fold_scale, bz_fold_norm_affine, bz_merge_siblings;
bz_rewrite bz_find_heads, bz_take_bias_terms, bz_fold_tokens, bz_join_addends, bz_batch_repeats;

// The algebra of linear maps, which the cost model steers.
bz_rewrite bz_merge_into_producer, bz_distribute_over_sum, bz_split_over_concat;
bz_rewrite bz_merge_pointwise_into_conv, bz_merge_transposed_into_conv;
bz_rewrite bz_merge_upsampling_into_conv, bz_multiply_before_resizing;

// Copies and small nodes between products.
bz_rewrite bz_align_slices, bz_merge_branches, bz_split_columns, bz_map_over_concat,
    bz_map_before_crop, bz_join_maps, bz_factor_gate;

// Work that is repeated, or whose results nobody reads.
bz_rewrite bz_drop_unread_rows, bz_read_concat_parts, bz_separate_pool;
bz_rewrite bz_stop_suppressing_early, bz_gather_before_pooling, bz_drop_unread_padding;
bz_rewrite bz_hoist_repeated_part, bz_read_fill_alone;

// The 8-bit work of a quantised file, in levels/.
bz_rewrite bz_read_levels, bz_skip_wide_levels, bz_drop_requantizing, bz_find_level_product;
bz_rewrite bz_multiply_by_steps, bz_split_quantized_columns, bz_clamp_unstored_levels;
bz_rewrite bz_multiply_rounded_floats;
bz_rewrite bz_quantize_before_moving, bz_dequantize_after_moving, bz_fold_quantizer_scale;

// After precision is chosen.
bz_rewrite bz_gather_early, bz_move_relu_into_conv, bz_split_table;
bz_rewrite bz_open_attention, bz_normalize_in_linear, bz_unroll_sum, bz_split_pixels;
bz_rewrite bz_fuse_into_producer, bz_inline_map, bz_store_in_reading_order, bz_walk_in_store_order;
bz_rewrite bz_join_halves, bz_pair_rotations, bz_store_as_read, bz_norm_in_memory_order,
    bz_reduce_in_store_order, bz_concat_in_store_order;
bz_rewrite bz_simplify_epilogue, bz_find_gelu, bz_narrow_table, bz_lay_out_bias;

// The steps that look at the whole graph at once. Errors are left in the graph.
void bz_quantize_products(bz_graph *graph, const bz_pass_options *options);
void bz_choose_precision(bz_graph *graph, const bz_pass_options *options);
void bz_separate_outputs(bz_graph *graph);
void bz_guard_inputs(bz_graph *graph, const bz_pass_options *options);
// How much of its levels an input uses: a float for each picture, which is its contrast, or else
// the largest magnitude in the whole. Only zeros give 0.
bz_view bz_swings_of(bz_graph *graph, bz_view input);

// The type that the precision table gives a value, or 0.
brazen_dtype bz_widened_type(const bz_graph *graph, const bz_value *value,
                             const bz_pass_options *options);
// What the policy names for the source's products that the node covers, or 0.
brazen_dtype bz_ruled_type(const bz_node *node, const bz_pass_options *options);
// Such a value must stay stored, so that a comparison can follow the selection from it.
bool bz_feeds_selection(const bz_graph *graph, const bz_value *value);
