// A kernel may start as soon as the one before it has. So a step that needs nothing recent can skip
// its wait, if a kernel in between signals late. Short steps run in groups beside a leader. Longer
// ones take turns with those of another branch, each needing only what lies two or more back, and
// relaying the signal: their blocks then fill every multiprocessor that falls free.
#include "compile/cuda/schedule.h"

#include "base/number.h"

#include <math.h>
#include <string.h>

enum { LOOK_AHEAD = 64, MOST_BESIDE = 3, MOST_EARLY_SLOTS = 8 };

typedef struct {
    const bz_selection *selection;
    bz_slot *slots; // those before `done` are final
    int count, done;
    int leader;           // the slots before it have ended when the last final one starts
    double load;          // of the final slots from the leader on
    int *written_in;      // by value: the last final slot that writes it, or -1
    int *pending_writers; // by value, of the slots that a search ahead has passed
    double *remaining;    // by value: microseconds of the longest chain of steps that reads it
} scheduler;

static const bz_node *node_at(const scheduler *s, int slot) {
    return &s->selection->steps.items[s->slots[slot].step].node;
}

static const bz_candidate *candidate_at(const scheduler *s, int slot) {
    return bz_chosen(s->selection->class_of[s->slots[slot].step]);
}

// The share of the GPU that the kernel's blocks hold.
static double load_at(const scheduler *s, int slot) {
    const bz_candidate *c = candidate_at(s, slot);
    const bz_target *gpu = &s->selection->target;
    const double block = fmax((double)c->shared_bytes / gpu->shared_bytes, c->threads / 2048.);
    return fmin(block * c->grid[0] * c->grid[1] * c->grid[2] / gpu->multiprocessors, 1);
}

// Steps share the exchange.
static bool can_run_beside(const scheduler *s, int slot) {
    return !candidate_at(s, slot)->exchange_bytes;
}

// A relay puts off the next launch, which only a longer kernel hides. Branches that take turns
// share the cache.
static bool suits_relays(const scheduler *s, int slot) {
    const double least_load = 0.3, least_microseconds = 2.5, most_bytes = 17e6;
    const bz_candidate *c = candidate_at(s, slot);
    return c->can_relay && load_at(s, slot) >= least_load && c->estimate >= least_microseconds &&
           bz_node_bytes(node_at(s, slot)) <= most_bytes;
}

// Of the longest chain of steps that starts with this one.
static double chain_microseconds(const scheduler *s, int slot) {
    const bz_node *node = node_at(s, slot);
    double after = 0;
    for (int i = 0; i < node->out_count; i++)
        after = fmax(after, s->remaining[node->out[i].value->id]);
    return candidate_at(s, slot)->estimate + after;
}

static void measure_chains(scheduler *s) {
    for (int slot = s->count - 1; slot >= 0; slot--) {
        const bz_node *node = node_at(s, slot);
        const double own = chain_microseconds(s, slot);
        for (int i = 0; i < node->in_count; i++) {
            double *remaining = &s->remaining[node->in[i].value->id];
            *remaining = fmax(*remaining, own);
        }
    }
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

static bool can_join_group(const scheduler *s, int slot) {
    return s->done - s->leader <= MOST_BESIDE && last_needed(s, slot) < s->leader &&
           can_run_beside(s, slot);
}

static bool can_take_turn(const scheduler *s, int slot) {
    return suits_relays(s, s->done - 1) && last_needed(s, slot) < s->done - 1 &&
           can_run_beside(s, slot);
}

// How well a step would do as the next. Only short ones leave their order, which suits the cache.
typedef enum { UNFIT, JOINS_GROUP, TAKES_TURN } fitness;

static fitness fitness_of(const scheduler *s, int slot) {
    const double most_load = 1.5, most_microseconds = 25;
    if (can_take_turn(s, slot) && suits_relays(s, slot)) return TAKES_TURN;
    const bool fits = slot == s->done || (s->load + load_at(s, slot) <= most_load &&
                                          candidate_at(s, slot)->estimate < most_microseconds);
    return fits && can_join_group(s, slot) ? JOINS_GROUP : UNFIT;
}

// Of the fittest steps, the one with the longest chain; or else the first.
static int choose_next(scheduler *s) {
    const int end = (int)bz_min(s->count, s->done + LOOK_AHEAD);
    int next = s->done;
    fitness best = UNFIT;
    for (int slot = s->done; slot < end; count_writers(s, slot++, 1)) {
        const fitness own = fitness_of(s, slot);
        const bool is_longer = chain_microseconds(s, slot) > chain_microseconds(s, next);
        if (own > best || (own != UNFIT && own == best && is_longer)) next = slot, best = own;
    }
    for (int slot = s->done; slot < end; slot++) count_writers(s, slot, -1);
    return next;
}

static void bring_forward(scheduler *s, int slot) {
    const bz_slot moved = s->slots[slot];
    memmove(s->slots + s->done + 1, s->slots + s->done, (size_t)(slot - s->done) * sizeof moved);
    s->slots[s->done] = moved;
}

// The slot whose signal tells that `needed` has ended. One that is late already costs nothing more,
// and an earlier one than the leader hides the launch.
static int choose_signal(const scheduler *s, int needed) {
    int signal = s->leader;
    for (int slot = s->leader; slot > needed && slot > s->leader - MOST_EARLY_SLOTS; slot--) {
        if (s->slots[slot].pace & BZ_SIGNALS_LATE) return slot;
        if (s->slots[slot].pace == BZ_WAITS && signal == s->leader) signal = slot;
    }
    return signal;
}

static void set_pace(scheduler *s) {
    bz_slot *slot = &s->slots[s->done];
    if (!can_join_group(s, s->done)) {
        const bool takes_turn = can_take_turn(s, s->done);
        s->leader = takes_turn ? s->done - 1 : s->done;
        s->load = takes_turn ? load_at(s, s->leader) : 0;
    }
    slot->earliest = s->done;
    if (s->leader == s->done) return;
    slot->pace = BZ_RUNS_BESIDE;
    slot->earliest = choose_signal(s, last_needed(s, s->done));
    s->slots[slot->earliest].pace |= BZ_SIGNALS_LATE;
}

brazen_status bz_run_side_by_side(bz_selection *selection, bz_schedule *schedule,
                                  brazen_error *err) {
    if (!selection->target.overlaps_kernels) return BRAZEN_OK;
    const int values = selection->steps.value_count;
    scheduler s = {selection,
                   schedule->slots,
                   schedule->count,
                   .written_in = BZ_NEW(&selection->arena, int, values),
                   .pending_writers = BZ_NEW(&selection->arena, int, values),
                   .remaining = BZ_NEW(&selection->arena, double, values)};
    if (!s.written_in || !s.pending_writers || !s.remaining) return bz_out_of_memory(err);
    for (int id = 0; id < values; id++) s.written_in[id] = -1;
    measure_chains(&s);
    for (; s.done < s.count; s.done++) {
        if (s.done > 0) bring_forward(&s, choose_next(&s)), set_pace(&s);
        s.load += load_at(&s, s.done);
        const bz_node *node = node_at(&s, s.done);
        for (int i = 0; i < node->out_count; i++) s.written_in[node->out[i].value->id] = s.done;
    }
    return BRAZEN_OK;
}
