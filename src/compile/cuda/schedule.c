#include "compile/cuda/schedule.h"

#include "base/number.h"
#include "compile/cuda/fusion.h"

bool bz_new_schedule(bz_selection *selection, bz_schedule *out) {
    *out = (bz_schedule){.slots = BZ_NEW(&selection->arena, bz_slot, selection->steps.count),
                         .stand_ins = BZ_NEW(&selection->arena, int, selection->steps.count)};
    return out->slots && out->stand_ins;
}

static void take_parts(const bz_fusion *fusion, int step, int *stand_ins) {
    const bz_part *end = fusion->parts + BZ_MAX_PARTS;
    for (const bz_part *part = fusion->parts; part < end; part++)
        if (part->step >= 0 && stand_ins[part->step] != part->step) return;
    for (const bz_part *part = fusion->parts; part < end; part++)
        if (part->step >= 0) stand_ins[part->step] = step;
}

void bz_apply_fusions(const bz_selection *selection, bz_schedule *schedule) {
    const bz_kernel_step *steps = selection->steps.items;
    for (int step = 0; step < selection->steps.count; step++) {
        schedule->stand_ins[step] = step;
        if (steps[step].fusion && selection->class_of[step]->is_used)
            take_parts(steps[step].fusion, step, schedule->stand_ins);
    }
    schedule->count = 0;
    for (int step = 0; step < selection->steps.count && !steps[step].fusion; step++) {
        const int runner = schedule->stand_ins[step];
        if (runner != step && steps[runner].fusion->last_step != step) continue;
        schedule->slots[schedule->count] = (bz_slot){runner, BZ_WAITS, schedule->count};
        schedule->count++;
    }
}

static double time_of(const bz_kernel_class *class) {
    return class->microseconds ? class->microseconds[class->choice] : bz_chosen(class)->estimate;
}

// Of one of its steps.
static double gain_of(const bz_selection *selection, const bz_kernel_class *class) {
    const bz_part *parts = selection->steps.items[class->first_step].fusion->parts;
    double apart = 0;
    for (int i = 0; i < BZ_MAX_PARTS; i++)
        if (parts[i].step >= 0) apart += time_of(selection->class_of[parts[i].step]);
    return apart - time_of(class);
}

bz_kernel_class *bz_next_fusion_to_try(const bz_selection *selection, double *gain) {
    bz_kernel_class *best = NULL;
    for (int i = 0; i < selection->classes.count; i++) {
        bz_kernel_class *class = selection->classes.items[i];
        if (!class->is_open) continue;
        // In place, the parts find less in the cache than they do alone.
        const double own = gain_of(selection, class);
        if (own < -0.15 * time_of(class) || (best && own <= *gain)) continue;
        best = class;
        *gain = own;
    }
    if (!best) return NULL;
    best->is_open = false;
    *gain *= best->members;
    return best;
}

static double estimate_whole(const bz_selection *selection, bz_schedule *schedule) {
    double whole = 0;
    bz_apply_fusions(selection, schedule);
    for (int i = 0; i < schedule->count; i++)
        whole += time_of(selection->class_of[schedule->slots[i].step]);
    return whole;
}

void bz_choose_fusions_by_estimate(const bz_selection *selection, bz_schedule *schedule) {
    double gain, whole = estimate_whole(selection, schedule);
    for (bz_kernel_class *class; (class = bz_next_fusion_to_try(selection, &gain));) {
        class->is_used = true;
        const double fused = estimate_whole(selection, schedule);
        class->is_used = fused < whole - 0.15 * time_of(class); // estimates are rough
        if (class->is_used) whole = fused;
    }
}

int bz_slot_after(const bz_selection *selection, const bz_schedule *schedule, const bz_value *value,
                  int step) {
    int last = 0;
    for (int slot = 0; slot < schedule->count; slot++) {
        const bz_kernel_step *own = &selection->steps.items[schedule->slots[slot].step];
        // A fusion ends at most one step after its part that writes.
        const int place = own->fusion ? own->fusion->last_step - 1 : schedule->slots[slot].step;
        for (int i = 0; i < own->node.out_count && place <= step; i++)
            if (own->node.out[i].value == value) last = slot;
    }
    return last;
}
