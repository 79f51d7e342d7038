// Deciding one plan's types: by what earlier checks found, and by a check of its own.
#pragma once

#include "precision/check.h"

typedef enum {
    BZ_NEVER_CHECK,
    BZ_ALWAYS_CHECK,
    BZ_CHECK_NEW_SIZE_CLASSES, // for plans that a caller is waiting to run
} bz_check_rule;

// Fills in `table`, and adds what a check finds to `records`. Unless `*is_met`, the plan must be
// FP32. Where a check has compiled the plan, `checked` runs it; close that whatever happens.
brazen_status bz_decide_types(bz_precision_table *table, const bz_check_options *options,
                              bz_check_rule rule, bz_check_records *records, bool *is_met,
                              bz_probe *checked, brazen_error *err);
