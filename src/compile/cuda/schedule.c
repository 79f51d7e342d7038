#include "compile/cuda/schedule.h"

#include "base/number.h"
#include "compile/cuda/fusion.h"

#include <math.h>
#include <string.h>

// ---- Fusions ----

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

// ---- Side by side ----
// A kernel may start as soon as the one before it has. So a step that needs nothing recent can skip
// its wait, if a kernel in between started it only after its own wait.

enum { LOOK_AHEAD = 64, MOST_BESIDE = 3, MOST_EARLY_SLOTS = 8 };

typedef struct {
    const bz_selection *selection;
    bz_slot *slots; // those before `done` are final
    int count, done;
    int *written_in;      // by value: the last final slot that writes it, or -1
    int *pending_writers; // by value, of the slots that a search ahead has passed
} scheduler;

static const bz_node *node_at(const scheduler *s, int slot) {
    return &s->selection->steps.items[s->slots[slot].step].node;
}

static const bz_kernel_class *class_at(const scheduler *s, int slot) {
    return s->selection->class_of[s->slots[slot].step];
}

// The share of the GPU that the kernel's blocks hold.
static double load_at(const scheduler *s, int slot) {
    const bz_candidate *c = bz_chosen(class_at(s, slot));
    const bz_target *gpu = &s->selection->target;
    const double block = fmax((double)c->shared_bytes / gpu->shared_bytes, c->threads / 2048.);
    return fmin(block * c->grid[0] * c->grid[1] * c->grid[2] / gpu->multiprocessors, 1);
}

// Steps share the exchange, and a kernel that never lets the next start has no last wait either.
static bool can_run_beside(const scheduler *s, int slot) {
    const bz_candidate *c = bz_chosen(class_at(s, slot));
    return !c->exchange_bytes && strstr(c->source, "    let_next_kernel_start();");
}

static int last_needed(const scheduler *s, int slot) {
    const bz_node *node = node_at(s, slot);
    int last = -1;
    for (int i = 0; i < node->in_count; i++) {
        const int id = node->in[i].value->id;
        last = (int)bz_max(last, s->pending_writers[id] ? s->count : s->written_in[id]);
    }
    return last;
}

static void count_writers(scheduler *s, int slot, int change) {
    const bz_node *node = node_at(s, slot);
    for (int i = 0; i < node->out_count; i++) s->pending_writers[node->out[i].value->id] += change;
}

// Brings forward a short step that could run beside `leader`, which has that load with it so far.
static void bring_forward(scheduler *s, int leader, double load) {
    const double most_load = 1.5, most_microseconds = 25;
    const int end = (int)bz_min(s->count, s->done + LOOK_AHEAD);
    int found = s->done;
    for (; found < end; count_writers(s, found++, 1))
        if (last_needed(s, found) < leader &&
            (found == s->done || (load + load_at(s, found) <= most_load &&
                                  bz_chosen(class_at(s, found))->estimate < most_microseconds)) &&
            can_run_beside(s, found))
            break;
    for (int slot = s->done; slot < found; slot++) count_writers(s, slot, -1);
    if (found == end) return;
    const bz_slot moved = s->slots[found];
    memmove(s->slots + s->done + 1, s->slots + s->done, (size_t)(found - s->done) * sizeof moved);
    s->slots[s->done] = moved;
}

// The slot whose signal tells that `needed` has ended. One that is late already costs nothing more,
// and an earlier one than the leader hides the launch.
static int choose_signal(const scheduler *s, int leader, int needed) {
    int signal = leader;
    for (int slot = leader; slot > needed && slot > leader - MOST_EARLY_SLOTS; slot--) {
        if (s->slots[slot].pace == BZ_SIGNALS_LATE) return slot;
        if (s->slots[slot].pace == BZ_WAITS && signal == leader) signal = slot;
    }
    return signal;
}

brazen_status bz_run_side_by_side(bz_selection *selection, bz_schedule *schedule,
                                  brazen_error *err) {
    if (!selection->target.overlaps_kernels) return BRAZEN_OK;
    const int values = selection->steps.value_count;
    scheduler s = {selection, schedule->slots, schedule->count,
                   .written_in = BZ_NEW(&selection->arena, int, values),
                   .pending_writers = BZ_NEW(&selection->arena, int, values)};
    if (!s.written_in || !s.pending_writers) return bz_out_of_memory(err);
    for (int id = 0; id < values; id++) s.written_in[id] = -1;
    double load = 0;
    for (int leader = 0; s.done < s.count; s.done++) {
        const bool has_room = s.done > 0 && s.done - leader <= MOST_BESIDE;
        if (has_room) bring_forward(&s, leader, load);
        bz_slot *slot = &s.slots[s.done];
        const int needed = last_needed(&s, s.done);
        if (has_room && needed < leader && can_run_beside(&s, s.done)) {
            slot->pace = BZ_RUNS_BESIDE;
            slot->earliest = choose_signal(&s, leader, needed);
            s.slots[slot->earliest].pace = BZ_SIGNALS_LATE;
        } else {
            slot->earliest = leader = s.done;
            load = 0;
        }
        load += load_at(&s, s.done);
        const bz_node *node = node_at(&s, s.done);
        for (int i = 0; i < node->out_count; i++) s.written_in[node->out[i].value->id] = s.done;
    }
    return BRAZEN_OK;
}
