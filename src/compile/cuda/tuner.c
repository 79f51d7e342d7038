// Times each class's candidates alone, then the best few of them in place. In a real run a kernel
// overlaps its neighbours and finds its weights in cold memory, which often changes the order.
#include "base/number.h"
#include "compile/cuda/contenders.h"
#include "compile/cuda/fusion.h"
#include "compile/cuda/schedule.h"
#include "compile/cuda/scratch.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_REPEATS = 16, MOST_FINALISTS = 5, MOST_ROUNDS = 16 };
// Milliseconds that a microsecond alone counts for. It is far less noisy than the plan's time, so
// it decides between near equals.
static const double WEIGHT_ALONE = 0.3e-3;

brazen_status bz_candidate_launch(const bz_candidate *candidate, const bz_kernel *kernel,
                                  bool overlaps, uint64_t *words, bz_launch *out,
                                  brazen_error *err) {
    *out = (bz_launch){.function = kernel->function,
                       .grid = {candidate->grid[0], candidate->grid[1], candidate->grid[2]},
                       .threads = candidate->threads,
                       .shared_bytes = candidate->shared_bytes,
                       .cluster = candidate->cluster,
                       .overlaps = overlaps,
                       .map_count = candidate->map_count,
                       .words = words};
    for (int i = 0; i < candidate->map_count; i++)
        BZ_TRY(bz_encode_map(&candidate->maps[i].recipe, words[candidate->maps[i].operand],
                             &out->maps[i], err));
    return BRAZEN_OK;
}

brazen_status bz_time_launch(const bz_launch *launch, double estimate, double to_beat, void *stream,
                             double *microseconds, brazen_error *err) {
    const int repeats = (int)fmin(fmax(300 / estimate, 2), MOST_REPEATS);
    bz_launch chain[MOST_REPEATS];
    for (int i = 0; i < repeats; i++) chain[i] = *launch, chain[i].hints = (bz_hints){0};
    bz_cuda_graph graph;
    BZ_TRY(bz_record_cuda_graph(chain, repeats, stream, &graph, NULL, err));
    double times[5] = {0};
    brazen_status status = bz_time_cuda_graphs(&graph, 1, 2, stream, times, err);
    *microseconds = fmin(times[0], times[1]) * 1000 / repeats;
    if (status == BRAZEN_OK && *microseconds < 1.5 * to_beat) {
        status = bz_time_cuda_graphs(&graph, 1, BZ_COUNT(times), stream, times, err);
        *microseconds = bz_typical(times, BZ_COUNT(times)) * 1000 / repeats;
    }
    bz_destroy_cuda_graph(&graph);
    return status;
}

typedef struct {
    bz_selection *selection;
    int lock;
    void *stream;
    bz_scratch scratch;
    bz_kernel **kernels; // by a class's first step, then by candidate
    bz_launch *plan;     // by step
    bz_schedule schedule;
    bz_launch *scheduled; // by slot
} tuner;

static const bz_candidate *candidate_at(const bz_kernel_class *class, int index) {
    return &class->candidates.list.items[index];
}

static bool is_needed(const bz_kernel_class *class, int candidate) {
    return class->is_settled ? candidate == class->choice
                             : isfinite(class->microseconds[candidate]);
}

// Code for an older target is timed as this GPU's own, which spares the driver's slow compiler.
static brazen_status load_kernels(tuner *t, brazen_error *err) {
    bz_selection *selection = t->selection;
    BZ_LIST(bz_cuda_unit) units = {0};
    BZ_LIST(bz_kernel *) homes = {0};
    for (int i = 0; i < selection->classes.count; i++) {
        const bz_kernel_class *class = selection->classes.items[i];
        bz_kernel *kernels = BZ_NEW(&selection->arena, bz_kernel, class->candidates.list.count);
        if (!kernels) return bz_out_of_memory(err);
        t->kernels[class->first_step] = kernels;
        for (int k = 0; k < class->candidates.list.count; k++) {
            if (!is_needed(class, k)) continue;
            bz_cuda_unit *unit = BZ_PUSH(&selection->arena, &units);
            bz_kernel **home = BZ_PUSH(&selection->arena, &homes);
            if (!unit || !home) return bz_out_of_memory(err);
            *unit = (bz_cuda_unit){candidate_at(class, k)->name, candidate_at(class, k)->source,
                                   .estimate = candidate_at(class, k)->estimate};
            *home = &kernels[k];
        }
    }
    bz_hash identity;
    const bool is_known = bz_nvrtc_identity(&selection->gpu->target, &identity, NULL) == BRAZEN_OK;
    const bz_target *target = is_known ? &selection->gpu->target : &selection->target;
    const bz_nvrtc_options options = {.target = target,
                                      .threads = selection->options->threads,
                                      .reporter = selection->options->reporter,
                                      .wanted_later = bz_same_target(target, &selection->target)
                                                          ? selection->wanted_later
                                                          : NULL};
    brazen_status status = bz_cuda_compile(units.items, units.count, &options, err);
    for (int i = 0; i < units.count && status == BRAZEN_OK; i++)
        status = bz_load_kernel(selection->gpu, units.items[i].code, homes.items[i], err);
    bz_cuda_free_code(units.items, units.count);
    return status;
}

// Puts a candidate at each of its class's steps.
static brazen_status use(tuner *t, const bz_kernel_class *class, int candidate, brazen_error *err) {
    const bz_selection *selection = t->selection;
    for (int step = class->first_step; step < selection->steps.count; step++) {
        if (selection->class_of[step] != class) continue;
        BZ_TRY(bz_candidate_launch(candidate_at(class, candidate),
                                   &t->kernels[class->first_step][candidate],
                                   bz_launches_overlap(&selection->target, selection->gpu),
                                   t->scratch.words[step], &t->plan[step], err));
        t->plan[step].exchange = t->scratch.exchange;
        bz_fit_shared_memory(&t->plan[step], candidate_at(class, candidate)->least_shared_bytes,
                             selection->gpu);
    }
    return BRAZEN_OK;
}

// The whole plan, with the present choices.
static brazen_status record_plan(tuner *t, bz_cuda_graph *graph, brazen_error *err) {
    const bz_schedule *schedule = &t->schedule;
    bz_apply_fusions(t->selection, &t->schedule);
    for (int i = 0; i < schedule->count; i++) {
        bz_launch *launch = &t->scheduled[i];
        *launch = t->plan[schedule->slots[i].step];
        launch->hints = bz_first_hints(i);
        if (i + 1 == schedule->count) break;
        const bz_hints *next = &t->scratch.hints[schedule->slots[i + 1].step];
        bz_offer_upcoming(&launch->hints, next->upcoming, next->upcoming_bytes);
    }
    return bz_record_cuda_graph(t->scheduled, schedule->count, t->stream, graph, NULL, err);
}

static brazen_status time_alone(tuner *t, bz_kernel_class *class, brazen_error *err) {
    const int count = class->candidates.list.count;
    double *times = class->microseconds;
    const double estimate = candidate_at(class, class->choice)->estimate;
    double best = INFINITY;
    // Values take turns in memory, so the steps before it must make its operands anew.
    const bz_fusion *fusion = t->selection->steps.items[class->first_step].fusion;
    BZ_TRY(
        bz_queue_launches(t->plan, fusion ? fusion->last_step : class->first_step, t->stream, err));
    for (int i = 0; i < count; i++) {
        if (!is_needed(class, i)) continue;
        brazen_status status = use(t, class, i, err);
        if (status == BRAZEN_OK)
            status = bz_time_launch(&t->plan[class->first_step], estimate, best, t->stream,
                                    &times[i], err);
        if (status != BRAZEN_OK)
            return bz_prefix(err, status, "timing '%s' for a %s of shape %s",
                             candidate_at(class, i)->name, class->node->op->name,
                             bz_shape_text(class->node->shape).text);
        if (times[i] < best) class->choice = i;
        best = fmin(best, times[i]);
    }
    return use(t, class, class->choice, err);
}

// The choice, then the fastest of the others that were not far behind it.
static int list_finalists(const bz_kernel_class *class, int most, int *finalists) {
    const double *times = class->microseconds;
    int count = 1;
    for (finalists[0] = class->choice; count < most; count++) {
        int next = -1;
        for (int i = 0; i < class->candidates.list.count; i++) {
            bool is_listed = false;
            for (int k = 0; k < count; k++) is_listed |= finalists[k] == i;
            if (!is_listed && (next < 0 || times[i] < times[next])) next = i;
        }
        if (next < 0 || times[next] > 1.25 * times[class->choice] + 1) break;
        finalists[count] = next;
    }
    return count;
}

static brazen_status time_in_place(tuner *t, bz_kernel_class *class, int most, int rounds,
                                   brazen_error *err) {
    int finalists[MOST_FINALISTS];
    const int count = list_finalists(class, most, finalists);
    if (count == 1) return BRAZEN_OK;
    bz_cuda_graph graphs[MOST_FINALISTS] = {0};
    double times[MOST_FINALISTS * MOST_ROUNDS], best = INFINITY;
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < count && status == BRAZEN_OK; i++) {
        status = use(t, class, finalists[i], err);
        if (status == BRAZEN_OK) status = record_plan(t, &graphs[i], err);
    }
    if (status == BRAZEN_OK)
        status = bz_time_cuda_graphs(graphs, count, rounds, t->stream, times, err);
    for (int i = 0; i < count; i++) bz_destroy_cuda_graph(&graphs[i]);
    BZ_TRY(status);
    for (int i = 0; i < count; i++) {
        const double time = bz_typical(times + i * rounds, rounds) +
                            WEIGHT_ALONE * class->members * class->microseconds[finalists[i]];
        if (time < best) class->choice = finalists[i];
        best = fmin(best, time);
    }
    return use(t, class, class->choice, err);
}

// A fusion is used if the whole plan is faster with it.
static brazen_status try_fusion(tuner *t, bz_kernel_class *class, double gain, int rounds,
                                brazen_error *err) {
    bz_cuda_graph graphs[2] = {0};
    double times[2 * MOST_ROUNDS];
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < 2 && status == BRAZEN_OK; i++) {
        class->is_used = i;
        status = record_plan(t, &graphs[i], err);
    }
    if (status == BRAZEN_OK) status = bz_time_cuda_graphs(graphs, 2, rounds, t->stream, times, err);
    for (int i = 0; i < 2; i++) bz_destroy_cuda_graph(&graphs[i]);
    BZ_TRY(status);
    class->is_used =
        bz_typical(times + rounds, rounds) - WEIGHT_ALONE * gain < bz_typical(times, rounds);
    return BRAZEN_OK;
}

// Runs the present choices, which also brings the GPU up to speed and gives values real numbers.
static brazen_status time_plan(tuner *t, double *milliseconds, brazen_error *err) {
    const bz_selection *selection = t->selection;
    for (int i = 0; i < selection->classes.count; i++) {
        const bz_kernel_class *class = selection->classes.items[i];
        if (class->candidates.list.count) BZ_TRY(use(t, class, class->choice, err));
    }
    bz_cuda_graph graph;
    double times[3] = {0};
    BZ_TRY(record_plan(t, &graph, err));
    const brazen_status status = bz_time_cuda_graphs(&graph, 1, 3, t->stream, times, err);
    bz_destroy_cuda_graph(&graph);
    *milliseconds = bz_typical(times, 3);
    return status;
}

static int count_scheduled(const tuner *t, const bz_kernel_class *class) {
    int count = 0;
    for (int i = 0; i < t->schedule.count; i++)
        count += t->selection->class_of[t->schedule.slots[i].step] == class;
    return count;
}

// A short plan affords more finalists, more rounds and a second pass. In a long one, the noise
// of the whole would drown the differences within a class that takes little of it.
static brazen_status refine(tuner *t, brazen_error *err) {
    const bz_selection *selection = t->selection;
    const int classes = selection->classes.count;
    double milliseconds;
    BZ_TRY(time_plan(t, &milliseconds, err));
    const bool is_short = milliseconds < 2.5;
    const int rounds = (int)fmin(fmax(12 / milliseconds, 4), MOST_ROUNDS);
    const int passes = milliseconds < 0.4 ? 2 : 1;
    const int turns = milliseconds > 50 ? 0 : passes * classes;
    const double least_share = is_short ? 0.006 : 0.015; // of the plan's time
    double gain;
    if (milliseconds > 50) bz_choose_fusions_by_estimate(selection, &t->schedule);
    for (bz_kernel_class *class; (class = bz_next_fusion_to_try(selection, &gain));)
        BZ_TRY(try_fusion(t, class, gain, rounds, err));
    bz_apply_fusions(selection, &t->schedule);
    for (int turn = 0; turn < turns; turn++) {
        bz_kernel_class *class = selection->classes.items[turn % classes];
        const double microseconds =
            class->is_settled ? 0 : count_scheduled(t, class) * class->microseconds[class->choice];
        const double share = microseconds / (1000 * milliseconds);
        if (share > 0.1 && milliseconds < 10)
            BZ_TRY(time_in_place(t, class, MOST_FINALISTS, (int)bz_max(rounds, 10), err));
        else if (share > least_share)
            BZ_TRY(time_in_place(t, class, is_short ? MOST_FINALISTS : 3, rounds, err));
        BZ_TRY(bz_progress(selection->options->reporter, "timing kernels in place", turn + 1, turns,
                           err));
    }
    return BRAZEN_OK;
}

static brazen_status tune(tuner *t, brazen_error *err) {
    bz_selection *selection = t->selection;
    t->kernels = BZ_NEW(&selection->arena, bz_kernel *, selection->steps.count);
    t->plan = BZ_NEW(&selection->arena, bz_launch, selection->steps.count);
    t->scheduled = BZ_NEW(&selection->arena, bz_launch, selection->steps.count);
    if (!t->kernels || !t->plan || !t->scheduled || !bz_new_schedule(selection, &t->schedule))
        return bz_out_of_memory(err);
    BZ_TRY(bz_pick_contenders(selection, err));
    BZ_TRY(load_kernels(t, err));
    BZ_TRY(bz_await_timing_turn(selection, &t->lock, err));
    BZ_TRY(BZ_CUDA(err, cuStreamCreate, &t->stream, BZ_STREAM_NON_BLOCKING));
    BZ_TRY(bz_make_scratch(&selection->steps, t->stream, &selection->arena, &t->scratch, err));
    double milliseconds;
    BZ_TRY(time_plan(t, &milliseconds, err));
    for (int i = 0; i < selection->classes.count; i++) {
        bz_kernel_class *class = selection->classes.items[i];
        if (!class->is_settled) BZ_TRY(time_alone(t, class, err));
        BZ_TRY(bz_progress(selection->options->reporter, "timing kernels", i + 1,
                           selection->classes.count, err));
    }
    BZ_TRY(refine(t, err));
    bz_follow_leaders(selection);
    return BRAZEN_OK;
}

brazen_status bz_cuda_tune(bz_selection *selection, brazen_error *err) {
    tuner t = {.selection = selection, .lock = -1};
    BZ_TRY(bz_cuda_enter(selection->gpu, err));
    const brazen_status status = tune(&t, err);
    bz_free_scratch(&t.scratch);
    bz_unlock_file(t.lock);
    if (t.stream) bz_cuda.cuStreamDestroy(t.stream);
    for (int i = 0; t.kernels && i < selection->classes.count; i++) {
        const bz_kernel_class *class = selection->classes.items[i];
        for (int k = 0; t.kernels[class->first_step] && k < class->candidates.list.count; k++)
            bz_unload_kernel(&t.kernels[class->first_step][k]);
    }
    bz_cuda_leave();
    return status;
}
