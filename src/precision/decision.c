#include "precision/decision.h"

#include "measure/selection.h"
#include "precision/size_class.h"

#include <math.h>

static void report(const bz_check_record *found, brazen_dtype precision, int known_count,
                   const brazen_reporter *reporter) {
    const char *name = bz_checked_name(precision);
    const int count = found->widened.count;
    char was[32] = "NaN or infinity";
    if (isfinite(found->error_before))
        snprintf(was, sizeof was, "an error of %.2g", found->error_before);
    if (found->lacks_samples)
        bz_note(reporter,
                "warning: no ordinary sample can judge %s, so the plan is FP32; give real inputs "
                "with `samples`",
                name);
    else if (!found->is_met)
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

typedef struct {
    bz_hash size_class;
    bool ends_early;
    bz_specialization request; // what to check
} survey;

// What follows a selection is FP32, so the check ends before it.
static brazen_status take_survey(bz_precision_table *table, const bz_check_options *options,
                                 survey *out, brazen_error *err) {
    bz_graph *graph;
    BZ_TRY(bz_specialize(table->source, options->request, &graph, err));
    *out = (survey){bz_find_size_class(graph), graph->has_selection && !options->make_subject,
                    *options->request};
    const bool has_room =
        !out->ends_early || bz_end_before_selection(graph, &table->arena, &out->request);
    bz_graph_destroy(graph);
    return has_room ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status widen(bz_precision_table *table, const bz_check_options *options,
                           bz_check_rule rule, bz_check_records *records, bool *is_met,
                           bz_probe *checked, brazen_error *err) {
    bz_check_record *record = &records->by_precision[table->precision];
    bz_widen_as_recorded(table, &record->widened);
    *is_met = !record->device || record->is_met;
    if (rule == BZ_NEVER_CHECK) return BRAZEN_OK;

    survey seen;
    BZ_TRY(take_survey(table, options, &seen, err));
    if (seen.ends_early && !seen.request.output_count) return BRAZEN_OK;
    const bz_hash size_class = seen.size_class;
    const bool has_passed = bz_has_size_class(record, size_class);
    *is_met |= has_passed;
    // A check that fails takes longest, and FP32 needs none.
    if (!*is_met || (has_passed && rule == BZ_CHECK_NEW_SIZE_CLASSES)) return BRAZEN_OK;

    bz_widen_as_before(table);
    bz_check_record found;
    bz_check_options part = *options;
    part.request = &seen.request;
    BZ_TRY(bz_check_precision(table, &part, &found, checked, err));
    if (seen.ends_early) bz_close_probe(checked);
    report(&found, table->precision, count_recorded(table), options->backend->reporter);
    *is_met = found.is_met;
    if (!bz_merge_check_record(record, &found, &records->arena) ||
        (found.is_met && !bz_add_size_class(record, size_class, &records->arena)))
        return bz_out_of_memory(err);
    return BRAZEN_OK;
}

brazen_status bz_decide_types(bz_precision_table *table, const bz_check_options *options,
                              bz_check_rule rule, bz_check_records *records, bool *is_met,
                              bz_probe *checked, brazen_error *err) {
    BZ_TRY(widen(table, options, rule, records, is_met, checked, err));
    table->input_ranges = records->by_precision[table->precision].input_ranges;
    // The check's plan does not yet guard its inputs.
    if (table->input_ranges.count) bz_close_probe(checked);
    return BRAZEN_OK;
}
