// A comparison as one HTML page, with no scripts and nothing to fetch.
#include "base/json.h"
#include "base/number.h"
#include "compare/findings.h"
#include "compare/page_pictures.h"

#include <math.h>
#include <string.h>

static const char head[] =
    "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<title>Brazen comparison</title>\n<style>\n"
    ":root{color-scheme:light dark;--good:#17803d;--bad:#d6302a;--line:#2f74d0;--rule:#8884}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1000px;margin:2rem auto;padding:0 1rem;"
    "overflow-wrap:anywhere}\n"
    "h1{margin-bottom:0}h2{font-size:1.15rem;margin:2rem 0 .5rem}small{opacity:.7}\n"
    ".good{color:var(--good)}.bad{color:var(--bad)}tr.bad{background:#d6302a18}\n"
    ".scroll{overflow-x:auto}.scroll>*{min-width:720px}\n"
    "table{border-collapse:collapse;width:100%;font-size:13px;font-variant-numeric:tabular-nums}\n"
    "td,th{padding:.25rem .5rem;border-bottom:1px solid var(--rule);text-align:right;"
    "white-space:nowrap}\n"
    ".name{text-align:left;white-space:normal;min-width:12em}\n"
    "svg text{font-size:12px;fill:currentColor}svg line{stroke:var(--rule)}\n"
    "svg .limit{stroke:var(--bad);stroke-dasharray:5 4}\n"
    "polyline{fill:none;stroke:var(--line)}circle{fill:var(--line)}circle.bad{fill:var(--bad)}\n"
    ".figures{display:grid;grid-template-columns:repeat(3,1fr);gap:.75rem}figure{margin:0}\n"
    "img{width:100%;image-rendering:pixelated}\n"
    "</style>\n";

// The page is UTF-8, as JSON is.
static void write_text(FILE *page, const char *text) {
    json_t *utf8 = bz_json_text(text);
    for (const char *c = utf8 ? json_string_value(utf8) : text; *c; c++)
        fprintf(page, strchr("<>&\"'", *c) ? "&#%d;" : "%c", *c);
    json_decref(utf8);
}

static double peak_of(const bz_measure *measure) { return measure->peak; }

static void write_layer_name(FILE *page, const bz_layer_finding *layer) {
    write_text(page, layer->modules);
    fputs(" \xe2\x86\x92 ", page);
    write_text(page, layer->name);
}

// ---- Tables ----

static const char measure_headings[] =
    "<th>Error<th>Largest difference<th>MSE<th>Cosine<th>Not finite<th>Peak";

static void write_cell(FILE *page, const char *format, double number) {
    fputs("<td>", page);
    if (isfinite(number)) fprintf(page, format, number);
    else fputs("not finite", page);
}

static void write_measure(FILE *page, const bz_measure *measure) {
    write_cell(page, "%.2e", measure->error);
    if (measure->hidden_error > 2 * measure->error)
        fprintf(page, "<br><small>%.2e in small channels</small>", measure->hidden_error);
    write_cell(page, "%.2e", measure->max_abs);
    write_cell(page, "%.2e", measure->mse);
    write_cell(page, "%.6f", measure->cosine);
    write_cell(page, "%.0f", (double)measure->non_finite);
    write_cell(page, "%.3g", measure->peak);
}

static void write_outputs(FILE *page, const bz_findings *findings) {
    fprintf(page,
            "<h2>Outputs</h2>\n<div class=scroll><table><tr><th class=name>Output%s"
            "<th>Same top class<th>Worst sample\n",
            measure_headings);
    for (int i = 0; i < findings->outputs.count; i++) {
        const bz_output_finding *output = &findings->outputs.items[i];
        fprintf(page, "<tr%s><td class=name>", output->passed ? "" : " class=bad");
        write_text(page, output->name);
        if (output->is_choice) fputs("<br><small>the scores of a choice</small>", page);
        write_measure(page, &output->measure);
        if (isnan(output->top_agreement)) fputs("<td>", page);
        else write_cell(page, "%.0f%%", 100 * output->top_agreement);
        fputs("<td>", page);
        write_text(page, output->sample);
        fputc('\n', page);
    }
    fputs("</table></div>\n", page);
}

static void write_layers(FILE *page, const bz_findings *findings) {
    fprintf(page,
            "<h2>Layers</h2>\n<div class=scroll><table><tr><th>Kernel<th class=name>Modules and "
            "value<th>Type%s\n",
            measure_headings);
    for (int i = 0; i < findings->layers.count; i++) {
        const bz_layer_finding *layer = &findings->layers.items[i];
        fprintf(page, "<tr id=layer%d%s><td>%d<td class=name>", i,
                layer == findings->first_jump ? " class=bad" : "", layer->mark->step);
        write_text(page, layer->modules);
        fputs("<br><small>", page);
        write_text(page, layer->name);
        fprintf(page, "</small><td>%s", brazen_dtype_name(layer->mark->dtype));
        write_measure(page, &layer->measure);
        fputc('\n', page);
    }
    fputs("</table></div>\n", page);
}

// ---- Charts: a logarithmic line over the layers, with what is not finite above the top ----

enum { CHART_WIDTH = 1000, CHART_HEIGHT = 250, LEFT = 72, RIGHT = 12, TOP = 34, BOTTOM = 28 };

typedef struct {
    const char *title, *limit_name;
    double (*value)(const bz_measure *measure);
    double limit;
    int low, high; // powers of ten
} chart;

static double height_of(const chart *c, double value) {
    if (!isfinite(value)) return 12;
    const double share = (fmax(log10(value), c->low) - c->low) / (c->high - c->low);
    return CHART_HEIGHT - BOTTOM - share * (CHART_HEIGHT - BOTTOM - TOP);
}

static double place_of(int index, int count) {
    return LEFT + ((double)index + 0.5) / (double)count * (CHART_WIDTH - LEFT - RIGHT);
}

static void write_rule(FILE *page, double y, const char *style) {
    fprintf(page, "<line%s x1=%d x2=%d y1=%.1f y2=%.1f />", style, LEFT, CHART_WIDTH - RIGHT, y, y);
}

static void write_axes(FILE *page, chart *c, const bz_findings *findings) {
    double least = c->limit, most = c->limit;
    bool any_not_finite = false;
    for (int i = 0; i < findings->layers.count; i++) {
        const double value = c->value(&findings->layers.items[i].measure);
        any_not_finite |= !isfinite(value);
        if (!isfinite(value) || value <= 0) continue;
        least = fmin(least, value);
        most = fmax(most, value);
    }
    c->low = (int)floor(log10(least) - 0.01);
    c->high = (int)ceil(log10(most) + 0.01);
    for (int power = c->low; power <= c->high; power += 1 + (c->high - c->low) / 10) {
        const double y = height_of(c, pow(10, power));
        write_rule(page, y, "");
        fprintf(page, "<text x=%d y=%.1f text-anchor=end>1e%d</text>\n", LEFT - 8, y + 4, power);
    }
    if (any_not_finite)
        fprintf(page, "<text x=%d y=16 text-anchor=end>not finite</text>", LEFT - 8);
    write_rule(page, height_of(c, c->limit), " class=limit");
    fprintf(page,
            "<text x=%d y=%.1f>%s</text><text x=%d y=%d>first layer</text>"
            "<text x=%d y=%d text-anchor=end>last layer</text>\n",
            LEFT + 4, height_of(c, c->limit) - 5, c->limit_name, LEFT, CHART_HEIGHT - 8,
            CHART_WIDTH - RIGHT, CHART_HEIGHT - 8);
}

static void write_chart(FILE *page, chart c, const bz_findings *findings) {
    const int count = findings->layers.count;
    fprintf(page, "<h2>%s</h2>\n<div class=scroll><svg viewBox=\"0 0 %d %d\">\n", c.title,
            CHART_WIDTH, CHART_HEIGHT);
    write_axes(page, &c, findings);
    fputs("<polyline points=\"", page);
    for (int i = 0; i < count; i++)
        fprintf(page, "%.1f,%.1f ", place_of(i, count),
                height_of(&c, c.value(&findings->layers.items[i].measure)));
    fputs("\"/>\n", page);
    for (int i = 0; i < count; i++) {
        const bz_layer_finding *layer = &findings->layers.items[i];
        const double value = c.value(&layer->measure);
        fprintf(page, "<a href=#layer%d><circle%s r=3.5 cx=%.1f cy=%.1f><title>", i,
                value > c.limit ? " class=bad" : "", place_of(i, count), height_of(&c, value));
        write_layer_name(page, layer);
        fprintf(page, ": %.3g</title></circle></a>\n", value);
    }
    fputs("</svg></div>\n", page);
}

// ---- The page ----

static void write_summary(FILE *page, const bz_findings *findings) {
    fprintf(page, "<h1 class=%s>%s</h1>\n<p>The ", findings->passed ? "good" : "bad",
            findings->passed ? "Passed" : "Failed");
    write_text(page, findings->plan->precision);
    fprintf(page, " plan on %s against ", findings->device);
    write_text(page, findings->against);
    fprintf(page, ", at a tolerance of %g. Pictures and layers are of the sample <b>",
            findings->tolerance);
    write_text(page, findings->layers_sample);
    fputs("</b>.", page);
    if (findings->layers_use_own_graph)
        fputs(" Layers are compared with the engine's own FP32 graph.", page);
    if (!findings->first_jump) {
        fputs("\n<p>The error jumps at no layer.\n", page);
        return;
    }
    fprintf(page, "\n<p>The error first jumps at <a href=#layer%td>",
            findings->first_jump - findings->layers.items);
    write_layer_name(page, findings->first_jump);
    fputs("</a>.\n", page);
}

// False when memory runs out.
static bool write_pictures(FILE *page, const bz_findings *findings) {
    enum { MOST_PICTURED = 8 };
    for (int i = 0, pictured = 0; i < findings->outputs.count && pictured < MOST_PICTURED; i++) {
        const bz_output_finding *output = &findings->outputs.items[i];
        if (!output->expected || !bz_is_image_output(output->result->shape)) continue;
        pictured++;
        fputs("<h2>", page);
        write_text(page, output->name);
        fputs("</h2>\n<div class=figures>\n", page);
        if (!bz_write_figures(page, output->result, output->expected)) return false;
        fputs("</div>\n", page);
    }
    return true;
}

brazen_status bz_write_page(const char *path, const bz_findings *findings, brazen_error *err) {
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    FILE *page = file.stream;
    fputs(head, page);
    write_summary(page, findings);
    write_outputs(page, findings);
    if (!write_pictures(page, findings)) {
        bz_abandon_file(&file);
        return bz_out_of_memory(err);
    }
    const chart errors = {"Error by layer", "tolerance", bz_worst_error, findings->tolerance};
    const chart peaks = {"Largest value by layer, in the reference", "FP16's limit", peak_of,
                         bz_type_row(BRAZEN_F16)->largest};
    write_chart(page, errors, findings);
    write_chart(page, peaks, findings);
    write_layers(page, findings);
    return bz_commit_file(&file, err);
}
