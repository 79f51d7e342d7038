// Maps disappear into their neighbours, which saves each a launch and a trip through memory.
#include "passes/rules.h"
#include "passes/tools/affine.h"
#include "passes/tools/draft.h"
#include "passes/tools/reduced_map.h"

static bool produces_for(const bz_node *producer, const bz_node *reader) {
    for (int i = 0; i < reader->in_count; i++)
        if (reader->in[i].value->producer == producer) return true;
    return false;
}

// A Map of floats that reads 8-bit levels may take them before they are stored, unless all that it
// does is to widen them for another epilogue, which is better off with the few bytes.
static bool takes_levels(const bz_node *host, int output, const bz_node *map) {
    const bz_scalar function = host->epilogue.terms[host->epilogue.outputs[output]].function;
    if (function != bz_quantizer_of(bz_type_of(host->out[output]))) return false;
    const bz_value *result = map->out[0].value;
    const bz_use use = bz_first_use(NULL, result);
    return bz_affine_operand(map) < 0 || !use.node || use.operand < use.node->main_count;
}

// Finds the terms for the Map's operands, as the host indexes them. `to_host` leads from the Map.
static bool draft_operands(bz_draft *draft, const bz_node *host, const bz_node *map,
                           const bz_layout *to_host, const bz_layout *to_map, int *terms) {
    for (int i = 0; i < map->in_count; i++) {
        bz_origin origin;
        bz_view view;
        if (map->in[i].value->producer == host) {
            if (!bz_find_origin(map->in[i], &origin) || !bz_same_layout(&origin.at, to_host) ||
                !(bz_stores_unchanged(host, origin.output) ||
                  takes_levels(host, origin.output, map)))
                return false;
            terms[i] = bz_draft_copy(draft, host, host->epilogue.outputs[origin.output], NULL);
        } else {
            if (!bz_reindex(map->in[i], to_map, host->shape, &view)) return false;
            terms[i] = bz_draft_operand(draft, view);
        }
    }
    return true;
}

static bool only_quantizes(const bz_node *map) {
    return map->out_count == 1 &&
           bz_is_quantizer(map->epilogue.terms[map->epilogue.outputs[0]].function);
}

// Attention takes a quantiser. A GPU's also takes the arithmetic of its only reader, such as a skip
// connection or an activation.
static bool suits_attention(const bz_node *host, const bz_node *map,
                            const bz_pass_options *options) {
    const bz_value *result = host->out[0].value;
    return only_quantizes(map) || (bz_is_gpu(bz_target_of(options)) && map->out_count == 1 &&
                                   bz_stored_term(map)->function != BZ_OPERAND &&
                                   result->uses == bz_count_reads(map, result));
}

static bool draft_fusion(bz_draft *draft, const bz_node *host, const bz_node *map) {
    int first = 0, terms[BZ_MAX_TERMS];
    while (map->in[first].value->producer != host) first++;
    bz_origin origin;
    bz_layout to_map;
    if (bz_elements(host->shape) != bz_elements(map->shape) ||
        !bz_find_origin(map->in[first], &origin) || !bz_layout_invert(&origin.at, &to_map) ||
        (bz_uses_function(&map->epilogue, BZ_INDEX) && !bz_is_identity(&to_map)) ||
        !draft_operands(draft, host, map, &origin.at, &to_map, terms))
        return false;
    for (int i = 0; i < host->out_count; i++)
        if (host->out[i].value->uses > bz_count_reads(map, host->out[i].value))
            bz_draft_output(draft, host->out[i],
                            bz_draft_copy(draft, host, host->epilogue.outputs[i], NULL));
    for (int i = 0; i < map->out_count; i++) {
        bz_view out;
        if (!bz_reindex(map->out[i], &to_map, host->shape, &out)) return false;
        bz_draft_output(draft, out, bz_draft_copy(draft, map, map->epilogue.outputs[i], terms));
    }
    return bz_finish_draft(draft);
}

// Whether nothing after `node`, up to and including `last`, reads it.
static bool can_move_past(const bz_node *node, const bz_node *last) {
    for (const bz_node *other = node; other != last;) {
        other = other->next;
        if (produces_for(node, other)) return false;
    }
    return true;
}

// A GPU's Reduce computes its Map for nothing, where the host would store one more value, or could
// no longer leave a Concat's work to the makers of its parts.
static bool is_left_to_a_reduce(const bz_graph *graph, const bz_node *map, const bz_node *host,
                                const bz_draft *fusion, const bz_pass_options *options) {
    if (fusion->out_count <= host->out_count && host->op != &bz_op_concat) return false;
    const bz_node *reader = bz_first_use(graph, map->out[0].value).node;
    bz_view operands[BZ_MOST_REDUCED_OPERANDS];
    return reader && bz_find_reduced_map(reader, operands) == map &&
           (bz_is_gpu(bz_target_of(options)) || bz_sums_whole_columns(reader));
}

// On a GPU the makers of a Concat's parts write them in place, and a Linear can compute the Map on
// its way in: a dense block's BatchNorm and ReLU.
static bool is_left_to_a_linear(const bz_graph *graph, const bz_node *map, const bz_node *host,
                                const bz_pass_options *options) {
    if (!bz_is_gpu(bz_target_of(options)) || host->op != &bz_op_concat || !bz_is_plain(host))
        return false;
    for (int i = 0; i < host->in_count; i++)
        if (!host->in[i].value->producer ||
            bz_elements(host->in[i].shape) != host->in[i].value->elements)
            return false;
    for (int i = 0; i < map->in_count; i++)
        if (map->in[i].value->producer != host && !bz_is_constant(map->in[i])) return false;
    // The Maps that follow will join this one.
    for (const bz_node *node = map; node->out_count == 1 && node->out[0].value->uses == 1;) {
        const bz_use use = bz_first_use(graph, node->out[0].value);
        if (!use.node || use.node->op != &bz_op_map)
            return use.node && use.node->op == &bz_op_linear && use.operand == 0;
        node = use.node;
    }
    return false;
}

// A Map joins the epilogue of a node whose every element it reads once. The latest such node is
// tried first; an earlier one has to move down to where the Map's other operands are ready.
bool bz_fuse_into_producer(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    const bz_node *latest = NULL;
    int unseen = 0; // operands whose producers the walk has yet to meet
    for (int i = 0; i < map->in_count; i++) unseen += map->in[i].value->producer != NULL;
    for (bz_node *host = map->previous; unseen; host = host->previous) {
        if (!produces_for(host, map)) continue;
        for (int i = 0; i < map->in_count; i++) unseen -= map->in[i].value->producer == host;
        if (!latest) latest = host;
        bz_draft draft = {0};
        if ((host->op == &bz_op_attention && !suits_attention(host, map, options)) ||
            !can_move_past(host, latest) || !draft_fusion(&draft, host, map) ||
            is_left_to_a_reduce(graph, map, host, &draft, options) ||
            is_left_to_a_linear(graph, map, host, options))
            continue;
        graph->cursor = host;
        bz_node *fused = bz_commit_draft(graph, host, &draft);
        if (!fused) return false;
        bz_cover_modules(graph, fused, map);
        if (host != latest) bz_move_node(graph, fused, latest->next);
        return true;
    }
    return false;
}

static bool draft_with_map_inlined(bz_draft *draft, const bz_node *node, const bz_node *map) {
    int terms[BZ_MAX_TERMS];
    for (int i = node->main_count; i < node->in_count; i++)
        terms[i - node->main_count] = node->in[i].value->producer == map
                                          ? bz_draft_inlined(draft, node->in[i])
                                          : bz_draft_operand(draft, node->in[i]);
    for (int i = 0; i < node->out_count; i++)
        bz_draft_output(draft, node->out[i],
                        bz_draft_copy(draft, node, node->epilogue.outputs[i], terms));
    return bz_finish_draft(draft);
}

// Whether its readers are Maps that each take their own part of it, as of x and y coordinates.
static bool is_shared_out(const bz_graph *graph, const bz_value *value) {
    int64_t read = 0;
    for (bz_use use = bz_first_use(graph, value); use.node; bz_next_use(&use)) {
        if (use.node->op != &bz_op_map) return false;
        read += bz_elements(use.node->shape);
    }
    return read <= value->elements && !bz_is_output(graph, value);
}

// A Map that found no producer to join is computed where it is read, if that is in one epilogue
// or in parts.
// Through a broadcast this repeats its work, which only a GPU's launch costs more than.
bool bz_inline_map(bz_graph *graph, bz_node *map, const bz_pass_options *options) {
    const bz_value *value = map->out[0].value;
    bz_node *reader = bz_first_use(graph, value).node;
    if (map->out_count != 1 || !reader || reader->params.in_double ||
        (bz_count_reads(reader, value) != value->uses && !is_shared_out(graph, value)) ||
        !bz_stores_unchanged(map, 0) || bz_uses_function(&map->epilogue, BZ_INDEX) ||
        (!bz_target_of(options)->has_costly_steps &&
         bz_elements(reader->shape) * value->uses > value->elements))
        return false;
    for (int i = 0; i < reader->main_count; i++)
        if (reader->in[i].value == value) return false;
    bz_draft draft = {0};
    if (!draft_with_map_inlined(&draft, reader, map)) return false;
    graph->cursor = reader;
    bz_node *fused = bz_commit_draft(graph, reader, &draft);
    if (fused) bz_cover_modules(graph, fused, map);
    return fused;
}
