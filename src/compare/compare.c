// brazen_compare.
#include "base/json.h"
#include "compare/comparison.h"

static const char *name_reference(const brazen_compare_options *options) {
    if (options->reference) return options->reference;
    if (options->other) return "the other model";
    return options->expected_count ? "the given tensors" : "its own FP32 graph";
}

static brazen_status compare(bz_comparison *c, json_t **report, brazen_error *err) {
    const brazen_compare_options *options = &c->options;
    BZ_TRY(bz_set_up_comparison(c, err));
    bz_findings findings = {.tolerance = options->tolerance,
                            .device = c->context->device.id,
                            .against = name_reference(options),
                            .plan = c->subject.plan,
                            .samples = c->samples};
    BZ_TRY(bz_compare_outputs(c, &findings, err));
    if (options->layers) BZ_TRY(bz_compare_layers(c, &findings, err));
    *report = bz_findings_json(&findings);
    if (!*report) return bz_out_of_memory(err);
    return options->page ? bz_write_page(options->page, &findings, err) : BRAZEN_OK;
}

brazen_status brazen_compare(brazen_context *context, const brazen_compare_options *options,
                             char **report, brazen_error *err) {
    *report = NULL;
    bz_comparison c = {context};
    if (options) c.options = *options;
    c.options.layers |= c.options.page != NULL;
    json_t *json = NULL;
    brazen_status status = compare(&c, &json, err);
    status = bz_unless_source_changed(c.source, status, err);
    status = bz_unless_source_changed(c.options.other, status, err);
    if (status == BRAZEN_OK && !(*report = bz_json_dump(json, JSON_REAL_PRECISION(9))))
        status = bz_out_of_memory(err);
    json_decref(json);
    bz_close_probe(&c.subject);
    bz_close_probe(&c.other);
    bz_close_reference(&c.own);
    brazen_graph_destroy(c.source);
    brazen_graph_destroy(c.opened);
    bz_arena_free(&c.arena);
    return status;
}
