#include "precision/decision.h"

#include "precision/size_class.h"

#include <math.h>

static void report(const bz_check_record *found, brazen_dtype precision, int known_count,
                   const brazen_reporter *reporter) {
    const char *name = bz_precision_name(precision);
    const int count = found->widened.count;
    char was[32] = "NaN or infinity";
    if (isfinite(found->error_before))
        snprintf(was, sizeof was, "an error of %.2g", found->error_before);
    if (!found->is_met)
        bz_note(reporter,
                "warning: %s gives %s, and the tolerance of %g cannot be met short of FP32, so the "
                "plan is FP32; `tolerance` and `samples` change the check, and `no_check` skips it",
                name, was, found->tolerance);
    else if (count > known_count)
        bz_note(reporter, "%s%s gives %s; with %d value%s widened, the error is %.2g",
                known_count ? "at these shapes, " : "plain ", name, was, count,
                count == 1 ? "" : "s", found->error);
}

static int count_recorded(const bz_precision_table *table) {
    int count = 0;
    for (int i = 0; i < table->values.count; i++)
        count += table->values.items[i].reason == BZ_RECORDED;
    return count;
}

brazen_status bz_decide_types(bz_precision_table *table, const bz_check_options *options,
                              bz_check_rule rule, bz_check_records *records, bool *is_met,
                              bz_probe *checked, brazen_error *err) {
    bz_check_record *record = &records->by_precision[table->precision];
    bz_widen_as_recorded(table, &record->widened);
    *is_met = !record->device || record->is_met;
    if (rule == BZ_NEVER_CHECK) return BRAZEN_OK;

    bz_hash size_class;
    BZ_TRY(bz_find_size_class(table->source, options->request, &size_class, err));
    const bool has_passed = bz_has_size_class(record, size_class);
    *is_met |= has_passed;
    // A check that fails takes longest, and FP32 needs none.
    if (!*is_met || (has_passed && rule == BZ_CHECK_NEW_SIZE_CLASSES)) return BRAZEN_OK;

    bz_widen_as_before(table);
    bz_check_record found;
    BZ_TRY(bz_check_precision(table, options, &found, checked, err));
    report(&found, table->precision, count_recorded(table), options->backend->reporter);
    *is_met = found.is_met;
    if (!bz_merge_check_record(record, &found, &records->arena) ||
        (found.is_met && !bz_add_size_class(record, size_class, &records->arena)))
        return bz_out_of_memory(err);
    return BRAZEN_OK;
}
