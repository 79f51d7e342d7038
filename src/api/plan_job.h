// One plan in the making: planner.c chooses its float types, and eight_bit_plan.c its 8 bits.
#pragma once

#include "api/planner.h"

typedef struct {
    const bz_planner *planner;
    const bz_destination *destination;
    bz_specialization request;
    bz_pass_options passes;
    bz_backend_options backend;
    bz_precision_table table;
    bz_probe checked;     // the plan itself, where a check has compiled it
    bool puts_off_tuning; // of the float plan, which 8 bits will probably replace
    bool fell_back;       // to FP32, as the check could not be met
    bz_device cpu;
    bz_backend_options at_hand; // for plans that the checks run
    json_t *findings;           // members for the plan's entry, or NULL
} bz_plan_job;

// No CPU multiplies FP16 quickly, so such a plan is there to show how a GPU would round.
static inline bool bz_imitates_gpu(const bz_target *target, brazen_dtype precision) {
    return !bz_is_gpu(target) && precision == BRAZEN_F16;
}

// They point into the job.
bz_check_options bz_check_options_of(bz_plan_job *job);

// Given the float plan's passes, adds the 8-bit rules that are accurate and faster. It calibrates
// first if the engine has no scales yet.
brazen_status bz_choose_eight_bits(bz_plan_job *job, brazen_error *err);
brazen_status bz_describe_eight_bits(const bz_plan_job *job, json_t *entry, brazen_error *err);
