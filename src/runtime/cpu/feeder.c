// Runs a step inside the step that reads it, a block at a time.
#include "runtime/cpu/step.h"

// FP16 is there to show what a GPU's rounding does, so none of that is skipped.
static bool passes_whole_result(const bz_cpu_step *before, const bz_cpu_view *in) {
    const bz_cpu_view *out = &before->out[0];
    return before->out_count == 1 && out->buffer == in->buffer && out->dtype == in->dtype &&
           (in->dtype == BRAZEN_F32 || in->dtype == BRAZEN_BF16) &&
           (before->main_count ? before->width == in->width
                               : in->width && before->width % in->width == 0) &&
           bz_same_layout(&out->layout, &in->layout);
}

void bz_cpu_offer_feeder(bz_cpu_step *step, bz_cpu_step *before) {
    if (!before->may_feed || !before->op->feed || before->feeder || before->params.in_double ||
        before->params.skips_zero_weights || !step->op->wants_feeder ||
        !passes_whole_result(before, &step->in[0]) || !step->op->wants_feeder(step, before))
        return;
    // A Map takes rows of any width that divides its own.
    before->width = step->in[0].width;
    for (int i = before->main_count; i < before->in_count + before->out_count; i++)
        bz_cpu_set_width(&before->in[i], before->width);
    step->feeder = before;
    step->feeder_shared_at = bz_cpu_reserve(&step->shared_floats, before->shared_floats);
    step->feeder_scratch_at = bz_cpu_reserve(&step->thread_floats, before->thread_floats);
}

void bz_cpu_fetch(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                  bz_cpu_matrix to) {
    if (!call->feeder) {
        bz_cpu_read(call, &call->step->in[0], block, to);
        return;
    }
    bz_cpu_call feeder = *call->feeder;
    feeder.diverted = block;
    feeder.diversion = to;
    bz_cpu_thread inner = {.habits = thread->habits,
                           .is_at_last_task = thread->is_at_last_task,
                           .scratch = thread->scratch + call->step->feeder_scratch_at,
                           .tile = thread->tile,
                           .terms = thread->terms,
                           .holds = -1};
    feeder.step->op->feed(&feeder, &inner, block);
}
