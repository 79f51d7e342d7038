#include "compile/cuda/fusion.h"

#include "base/number.h"
#include "compile/cuda/hopper/hopper.h"

#include <string.h>

static bz_fusion_finder *const finders[] = {bz_hopper_find_fusions};

static double flops(const bz_node *node) { return (double)node->params.count; }
const bz_op bz_op_fusion = {.name = "Fusion", .flops = flops};

bz_part bz_part_of(const bz_fusion_search *search, int step) {
    return (bz_part){step, search->steps->items[step].node, .unstored_output = -1};
}

static bool is_inner(const bz_part *part, int operand) {
    return operand < 32 && part->inner_operands >> operand & 1;
}

static bool writes(const bz_fusion *fusion, const bz_value *value) {
    for (const bz_part *part = fusion->parts; part < fusion->parts + BZ_MAX_PARTS; part++)
        for (int i = 0; part->step >= 0 && i < part->node.out_count; i++)
            if (part->node.out[i].value == value) return true;
    return false;
}

// Main operands come first, as in any node.
static bool gather_operands(bz_fusion *fusion, bz_node *node) {
    for (int main = 1; main >= 0; main--) {
        for (bz_part *part = fusion->parts; part < fusion->parts + BZ_MAX_PARTS; part++)
            for (int i = 0; part->step >= 0 && i < part->node.in_count; i++) {
                if ((i < part->node.main_count) != main) continue;
                part->buffers[i] = is_inner(part, i) ? -1 : node->in_count;
                if (is_inner(part, i)) continue;
                if (writes(fusion, part->node.in[i].value)) return false;
                node->in[node->in_count++] = part->node.in[i];
            }
        if (main) node->main_count = node->in_count;
    }
    return true;
}

static bool gather_outputs(bz_fusion *fusion, bz_node *node) {
    for (bz_part *part = fusion->parts; part < fusion->parts + BZ_MAX_PARTS; part++)
        for (int i = 0; part->step >= 0 && i < part->node.out_count; i++) {
            const bool is_stored = i != part->unstored_output;
            part->buffers[part->node.in_count + i] = is_stored ? bz_buffer_count(node) : -1;
            if (!is_stored) continue;
            if (node->out_count == BZ_MAX_OUTPUTS) return false;
            node->out[node->out_count++] = part->node.out[i];
        }
    return true;
}

// Those of the node's modules that the list lacks. False when memory runs out.
static bool add_modules(bz_name_list *names, const bz_node *node, bz_arena *arena) {
    for (int i = 0; i < node->modules.count; i++) {
        bool is_listed = false;
        for (int k = 0; k < names->count; k++)
            is_listed |= strcmp(names->items[k], node->modules.items[i]) == 0;
        if (is_listed) continue;
        const char **slot = BZ_PUSH(arena, names);
        if (!slot) return false;
        *slot = node->modules.items[i];
    }
    return true;
}

// False when memory runs out.
static bool take_in(bz_kernel_step *fused, const bz_kernel_step *own, bz_part *part,
                    bz_arena *arena) {
    part->buffers = BZ_NEW(arena, int, bz_buffer_count(&part->node));
    part->first_scalar = fused->scalars.count;
    part->scalar_count = own->scalars.count;
    for (int i = 0; i < own->scalars.count; i++) {
        uint64_t *slot = BZ_PUSH(arena, &fused->scalars);
        if (!slot) return false;
        *slot = own->scalars.items[i];
    }
    fused->members[fused->member_count++] = own->members[own->member_count - 1];
    fused->reads_row_sums |= own->reads_row_sums;
    fused->overflow_test = bz_max(fused->overflow_test, own->overflow_test);
    fused->node.params.count += (int64_t)bz_node_flops(&own->node);
    return part->buffers && add_modules(&fused->node.modules, &own->node, arena);
}

void bz_add_fusion(bz_fusion_search *search, const bz_fusion *given) {
    bz_kernel_steps *steps = search->steps;
    bz_fusion *fusion = BZ_NEW(search->arena, bz_fusion, 1);
    bz_kernel_step fused = {.node = {.op = &bz_op_fusion}, .fusion = fusion};
    bool has_memory = fusion;
    int operands = 0;
    if (fusion) *fusion = *given;
    for (int i = 0; i < BZ_MAX_PARTS && has_memory; i++) {
        bz_part *part = &fusion->parts[i];
        if (part->step < 0) continue;
        has_memory = take_in(&fused, &steps->items[part->step], part, search->arena);
        operands += part->node.in_count;
        fusion->last_step = (int)bz_max(fusion->last_step, part->step);
    }
    if (has_memory) has_memory = (fused.node.in = BZ_NEW(search->arena, bz_view, operands));
    search->out_of_memory |= !has_memory;
    if (!has_memory || !gather_operands(fusion, &fused.node) ||
        !gather_outputs(fusion, &fused.node))
        return;
    fused.node.shape = steps->items[fusion->last_step].node.shape;
    for (int i = 0; i < fused.node.in_count; i++)
        if (fused.node.in[i].value->id == BZ_NEW_VALUE)
            fused.node.in[i].value->id = steps->value_count++;
    bz_kernel_step *slot = BZ_PUSH(search->arena, steps);
    if (slot) *slot = fused;
    else search->out_of_memory = true;
}

brazen_status bz_list_fusions(bz_graph *graph, const bz_target *gpu,
                              const bz_placements *placements, bz_kernel_steps *steps,
                              brazen_error *err) {
    bz_arena *arena = &graph->arena;
    bz_fusion_search search = {steps,
                               gpu,
                               arena,
                               BZ_NEW(arena, int, steps->value_count),
                               BZ_NEW(arena, int, steps->value_count),
                               graph};
    if (!search.readers || !search.writers) return bz_out_of_memory(err);
    const int count = steps->count;
    for (int i = 0; i < graph->outputs.count; i++)
        search.readers[graph->outputs.items[i].view.value->id]++;
    // Marks may be read from a host.
    for (int i = 0; i < placements->count; i++) search.readers[placements->items[i].host->id]++;
    for (int step = 0; step < count; step++) {
        const bz_node *node = &steps->items[step].node;
        for (int i = 0; i < node->in_count; i++) search.readers[node->in[i].value->id]++;
        for (int i = 0; i < node->out_count; i++) search.writers[node->out[i].value->id] = step;
    }
    for (int step = 0; step < count; step++)
        for (int i = 0; i < BZ_COUNT(finders); i++) finders[i](&search, step);
    return search.out_of_memory ? bz_out_of_memory(err) : BRAZEN_OK;
}

brazen_status bz_list_fused_candidates(const bz_kernel_step *step, const bz_target *gpu,
                                       bz_candidates *out, brazen_error *err) {
    *out = (bz_candidates){step};
    step->fusion->tactic->offer(&step->node, gpu, out);
    return out->out_of_memory ? bz_out_of_memory(err) : BRAZEN_OK;
}

void bz_write_fusion_parameters(FILE *source, const bz_kernel_step *step) {
    fprintf(source, "struct Parameters {\n    char *buffers[%d];\n    u8 *faults;\n",
            bz_buffer_count(&step->node));
    if (step->scalars.count) fprintf(source, "    u64 scalars[%d];\n", step->scalars.count);
    fputs("};\n", source);
}

void bz_write_part_buffers(FILE *source, const bz_part *part) {
    const bz_node *node = &part->node;
    fputs("INLINE Buffers buffers_of(const Parameters &all) {\n    return {", source);
    for (int i = 0; i < bz_buffer_count(node); i++) {
        if (part->buffers[i] < 0) fputs("nullptr, ", source);
        else if (i < node->in_count)
            fprintf(source, "(const In%d *)all.buffers[%d], ", i, part->buffers[i]);
        else fprintf(source, "(Out%d *)all.buffers[%d], ", i - node->in_count, part->buffers[i]);
    }
    fputs("all.faults", source);
    for (int i = 0; i < part->scalar_count; i++)
        fprintf(source, ", all.scalars[%d]", part->first_scalar + i);
    fputs("};\n}\n", source);
}
