// Lists the steps, sorts them into classes and chooses each class's kernel.
#include "compile/cuda/selection.h"

#include "base/json.h"
#include "compile/cuda/fusion.h"
#include "compile/cuda/group_norm/sums.h"
#include "compile/cuda/hopper/row_sums.h"
#include "compile/cuda/ranges.h"
#include "compile/cuda/spare_zeros.h"

#include <stdlib.h>
#include <string.h>

static json_t *list_of(const int *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) list = bz_json_append(list, json_integer(numbers[i]));
    return list;
}

static json_t *map_json(int operand, const bz_tensor_map *recipe) {
    json_t *map = json_pack("{s:i, s:I, s:i}", "operand", operand, "offset",
                            (json_int_t)recipe->offset, "element_bytes", recipe->element_bytes);
    map = bz_json_set(map, "sizes", bz_json_integers(recipe->sizes, recipe->rank));
    map = bz_json_set(map, "strides", bz_json_integers(recipe->strides, recipe->rank));
    map = bz_json_set(map, "box", list_of(recipe->box, recipe->rank));
    map = bz_json_set(map, "steps", list_of(recipe->steps, recipe->rank));
    if (recipe->rounds_to_tf32) map = bz_json_set(map, "tf32", json_true());
    if (!recipe->im2col) return map;
    map = bz_json_set(map, "lower", list_of(recipe->lower_corner, recipe->rank - 2));
    return bz_json_set(map, "upper", list_of(recipe->upper_corner, recipe->rank - 2));
}

json_t *bz_launch_json(const bz_candidate *c) {
    json_t *body =
        json_pack("{s:[iii], s:i, s:i}", "grid", (int)c->grid[0], (int)c->grid[1], (int)c->grid[2],
                  "threads", (int)c->threads, "shared", (int)c->shared_bytes);
    if (c->cluster > 1) body = bz_json_set(body, "cluster", json_integer(c->cluster));
    if (c->least_shared_bytes)
        body = bz_json_set(body, "least_shared", json_integer(c->least_shared_bytes));
    if (c->exchange_bytes)
        body = bz_json_set(body, "exchange", json_integer((json_int_t)c->exchange_bytes));
    if (c->map_count == 0) return body;
    json_t *maps = json_array();
    for (int i = 0; i < c->map_count; i++)
        maps = bz_json_append(maps, map_json(c->maps[i].operand, &c->maps[i].recipe));
    return bz_json_set(body, "maps", maps);
}

static int hash_text(const char *text, size_t size, void *so_far) {
    *(bz_hash *)so_far = bz_hash_more(*(bz_hash *)so_far, text, size);
    return 0;
}

static bz_hash with_shape(bz_hash hash, brazen_shape shape) {
    return bz_hash_more(hash, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
}

// Beside a product, its epilogue matters little. Other nodes are mostly the bytes that they move.
static bz_hash family_of(const bz_node *node, bz_hash hash) {
    const bz_op_params *params = &node->params;
    const int64_t facts[] = {node->op->factors ? 0 : (int64_t)bz_node_bytes(node),
                             node->out[0].value->dtype, params->normalize_input,
                             params->splits_factors};
    hash = bz_hash_more(hash, node->op->name, strlen(node->op->name));
    hash = with_shape(bz_hash_more(hash, facts, sizeof facts), node->shape);
    for (int i = 0; i < node->main_count; i++) {
        const brazen_dtype *dtype = &node->in[i].value->dtype;
        hash = with_shape(bz_hash_more(hash, dtype, sizeof *dtype), node->in[i].shape);
    }
    return hash;
}

static brazen_status name_class(bz_kernel_class *class, bz_hash key, brazen_error *err) {
    class->family = bz_hash_hex(family_of(class->node, key));
    for (int i = 0; i < class->candidates.list.count; i++) {
        const bz_candidate *candidate = &class->candidates.list.items[i];
        key = bz_hash_more(key, candidate->source, strlen(candidate->source));
        json_t *launch = bz_launch_json(candidate);
        const int failed = json_dump_callback(launch, hash_text, &key, JSON_COMPACT);
        json_decref(launch);
        if (failed) return bz_out_of_memory(err);
        if (candidate->estimate < class->candidates.list.items[class->choice].estimate)
            class->choice = i;
    }
    class->key = bz_hash_hex(key);
    class->is_open = class->node->op == &bz_op_fusion && class->candidates.list.count > 0;
    class->is_settled = class->candidates.list.count <= 1 && !class->is_open;
    return BRAZEN_OK;
}

// Spares the time of compiling a fusion's candidates that promise to lose to its parts.
static void drop_hopeless(const bz_selection *selection, const bz_fusion *fusion,
                          bz_candidates *candidates) {
    double apart = 0;
    for (const bz_part *part = fusion->parts; part < fusion->parts + BZ_MAX_PARTS; part++)
        if (part->step >= 0) apart += bz_chosen(selection->class_of[part->step])->estimate;
    int kept = 0;
    for (int i = 0; i < candidates->list.count; i++) {
        const bz_candidate candidate = candidates->list.items[i];
        if (candidate.estimate < 1.25 * apart) candidates->list.items[kept++] = candidate;
        else free(candidate.source);
    }
    candidates->list.count = kept;
}

static brazen_status classify(bz_selection *selection, bz_dict *known, int index, bz_hash machine,
                              brazen_error *err) {
    bz_arena *arena = &selection->arena;
    const bz_kernel_step *own = &selection->steps.items[index];
    bz_kernel_class *fresh = BZ_NEW(arena, bz_kernel_class, 1);
    bz_kernel_class **step = &selection->class_of[index];
    bz_kernel_class **slot = fresh ? BZ_PUSH(arena, &selection->classes) : NULL;
    if (!slot) return bz_out_of_memory(err);
    *fresh = (bz_kernel_class){.node = &own->node, .first_step = index};
    *slot = fresh;
    BZ_TRY(own->fusion ? bz_list_fused_candidates(own, &selection->target, &fresh->candidates, err)
                       : bz_cuda_list_candidates(own, &selection->target, &fresh->candidates, err));
    if (own->fusion) drop_hopeless(selection, own->fusion, &fresh->candidates);
    BZ_TRY(name_class(fresh, machine, err));
    *step = bz_dict_get(known, fresh->key.text);
    if (*step) {
        bz_free_candidates(&fresh->candidates);
        selection->classes.count--;
    } else {
        if (!bz_dict_set(arena, known, fresh->key.text, fresh)) return bz_out_of_memory(err);
        *step = fresh;
    }
    (*step)->members++;
    return BRAZEN_OK;
}

brazen_status bz_select_kernels(bz_selection *selection, brazen_error *err) {
    bz_dict known = {0};
    bz_hash machine;
    BZ_TRY(bz_nvrtc_identity(&selection->target, &machine, err));
    if (selection->gpu)
        machine = bz_hash_more(machine, selection->gpu->name, strlen(selection->gpu->name));
    const bz_pass_options *passes = selection->options->passes;
    BZ_TRY(bz_list_kernel_steps(selection->graph, &selection->target,
                                passes ? passes->precision : BRAZEN_F32, &selection->steps, err));
    BZ_TRY(bz_note_ranges(selection->graph, &selection->target, &selection->steps, err));
    bz_skip_spare_zeros(&selection->steps, selection->graph, &selection->target);
    BZ_TRY(bz_place_joins(selection->graph, &selection->steps, &selection->placements, err));
    BZ_TRY(bz_take_row_sums_from_products(selection->graph, &selection->target, &selection->steps,
                                          err));
    BZ_TRY(bz_list_fusions(selection->graph, &selection->target, &selection->placements,
                           &selection->steps, err));
    BZ_TRY(
        bz_take_sums_from_products(selection->graph, &selection->target, &selection->steps, err));
    selection->class_of = BZ_NEW(&selection->arena, bz_kernel_class *, selection->steps.count);
    if (!selection->class_of) return bz_out_of_memory(err);
    for (int i = 0; i < selection->steps.count; i++)
        BZ_TRY(classify(selection, &known, i, machine, err));
    if (!selection->gpu) return BRAZEN_OK;
    bz_recall_choices(selection);
    bool settled = true;
    for (int i = 0; i < selection->classes.count; i++)
        settled &= selection->classes.items[i]->is_settled;
    if (settled) return BRAZEN_OK;
    BZ_TRY(bz_cuda_tune(selection, err));
    bz_remember_choices(selection);
    return BRAZEN_OK;
}
