// A comparison as one HTML page, with no scripts and nothing to fetch.
#include "compare/page_pictures.h"
#include "compare/report.h"

#include <math.h>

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

static void write_text(FILE *page, const char *text) {
    for (; text && *text; text++) {
        const bool is_markup =
            *text == '<' || *text == '>' || *text == '&' || *text == '"' || *text == '\'';
        fprintf(page, is_markup ? "&#%d;" : "%c", *text);
    }
}

static void write_member(FILE *page, const json_t *object, const char *key) {
    write_text(page, json_string_value(json_object_get(object, key)));
}

static double number_in(const json_t *object, const char *key) {
    const json_t *number = json_object_get(object, key);
    return json_is_number(number) ? json_number_value(number) : INFINITY;
}

static double worst_error(const json_t *row) {
    return fmax(number_in(row, "error"), number_in(row, "hidden_error"));
}

static double peak(const json_t *row) { return number_in(row, "peak"); }

static void write_layer_name(FILE *page, const json_t *layer) {
    write_member(page, layer, "modules");
    fputs(" \xe2\x86\x92 ", page);
    write_member(page, layer, "name");
}

// ---- Tables ----

static const char measure_headings[] =
    "<th>Error<th>Largest difference<th>MSE<th>Cosine<th>Not finite<th>Peak";

static void write_cell(FILE *page, const char *format, double number) {
    fputs("<td>", page);
    if (isfinite(number)) fprintf(page, format, number);
    else fputs("not finite", page);
}

static void write_measure(FILE *page, const json_t *row) {
    write_cell(page, "%.2e", number_in(row, "error"));
    if (worst_error(row) > 2 * number_in(row, "error"))
        fprintf(page, "<br><small>%.2e in small channels</small>", worst_error(row));
    write_cell(page, "%.2e", number_in(row, "max_abs"));
    write_cell(page, "%.2e", number_in(row, "mse"));
    write_cell(page, "%.6f", number_in(row, "cosine"));
    write_cell(page, "%.0f", number_in(row, "non_finite"));
    write_cell(page, "%.3g", peak(row));
}

static void write_outputs(FILE *page, const json_t *outputs) {
    fprintf(page,
            "<h2>Outputs</h2>\n<div class=scroll><table><tr><th class=name>Output%s"
            "<th>Same top class<th>Worst sample\n",
            measure_headings);
    size_t index;
    const json_t *output;
    json_array_foreach(outputs, index, output) {
        fprintf(page, "<tr%s><td class=name>",
                json_is_true(json_object_get(output, "passed")) ? "" : " class=bad");
        write_member(page, output, "name");
        write_measure(page, output);
        const double agreement = number_in(output, "top_agreement");
        if (isfinite(agreement)) write_cell(page, "%.0f%%", 100 * agreement);
        else fputs("<td>", page);
        fputs("<td>", page);
        write_member(page, output, "sample");
        fputc('\n', page);
    }
    fputs("</table></div>\n", page);
}

static void write_layers(FILE *page, const json_t *layers, const json_t *jump) {
    fprintf(page,
            "<h2>Layers</h2>\n<div class=scroll><table><tr><th>Kernel<th class=name>Modules and "
            "value<th>Type%s\n",
            measure_headings);
    size_t index;
    const json_t *layer;
    json_array_foreach(layers, index, layer) {
        fprintf(page, "<tr id=layer%zu%s><td>%.0f<td class=name>", index,
                layer == jump ? " class=bad" : "", number_in(layer, "kernel"));
        write_member(page, layer, "modules");
        fputs("<br><small>", page);
        write_member(page, layer, "name");
        fputs("</small><td>", page);
        write_member(page, layer, "dtype");
        write_measure(page, layer);
        fputc('\n', page);
    }
    fputs("</table></div>\n", page);
}

// ---- Charts: a logarithmic line over the layers, with what is not finite above the top ----

enum { CHART_WIDTH = 1000, CHART_HEIGHT = 250, LEFT = 72, RIGHT = 12, TOP = 34, BOTTOM = 28 };

typedef struct {
    const char *title, *limit_name;
    double (*value)(const json_t *layer);
    double limit;
    int low, high; // powers of ten
} chart;

static double height_of(const chart *c, double value) {
    if (!isfinite(value)) return 12;
    const double share = (fmax(log10(value), c->low) - c->low) / (c->high - c->low);
    return CHART_HEIGHT - BOTTOM - share * (CHART_HEIGHT - BOTTOM - TOP);
}

static double place_of(size_t index, size_t count) {
    return LEFT + ((double)index + 0.5) / (double)count * (CHART_WIDTH - LEFT - RIGHT);
}

static void write_rule(FILE *page, double y, const char *style) {
    fprintf(page, "<line%s x1=%d x2=%d y1=%.1f y2=%.1f />", style, LEFT, CHART_WIDTH - RIGHT, y, y);
}

static void write_axes(FILE *page, chart *c, const json_t *layers) {
    double least = c->limit, most = c->limit;
    bool any_not_finite = false;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const double value = c->value(json_array_get(layers, i));
        any_not_finite |= !isfinite(value);
        if (isfinite(value) && value > 0) least = fmin(least, value), most = fmax(most, value);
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

static void write_chart(FILE *page, chart c, const json_t *layers) {
    const size_t count = json_array_size(layers);
    fprintf(page, "<h2>%s</h2>\n<div class=scroll><svg viewBox=\"0 0 %d %d\">\n", c.title,
            CHART_WIDTH, CHART_HEIGHT);
    write_axes(page, &c, layers);
    fputs("<polyline points=\"", page);
    for (size_t i = 0; i < count; i++)
        fprintf(page, "%.1f,%.1f ", place_of(i, count),
                height_of(&c, c.value(json_array_get(layers, i))));
    fputs("\"/>\n", page);
    for (size_t i = 0; i < count; i++) {
        const json_t *layer = json_array_get(layers, i);
        const double value = c.value(layer);
        fprintf(page, "<a href=#layer%zu><circle%s r=3.5 cx=%.1f cy=%.1f><title>", i,
                value > c.limit ? " class=bad" : "", place_of(i, count), height_of(&c, value));
        write_layer_name(page, layer);
        fprintf(page, ": %.3g</title></circle></a>\n", value);
    }
    fputs("</svg></div>\n", page);
}

// ---- The page ----

static void write_summary(FILE *page, const json_t *report, const json_t *jump) {
    const bool passed = json_is_true(json_object_get(report, "passed"));
    fprintf(page, "<h1 class=%s>%s</h1>\n<p>The ", passed ? "good" : "bad",
            passed ? "Passed" : "Failed");
    write_member(page, report, "precision");
    fputs(" plan on ", page);
    write_member(page, report, "device");
    fputs(" against ", page);
    write_member(page, report, "against");
    fprintf(page, ", at a tolerance of %g. Pictures and layers are of the sample <b>",
            number_in(report, "tolerance"));
    write_member(page, report, "layers_sample");
    fputs("</b>.", page);
    if (json_object_get(report, "layers_against"))
        fputs(" Layers are compared with the engine's own FP32 graph.", page);
    if (!jump) {
        fputs("\n<p>The error jumps at no layer.\n", page);
        return;
    }
    fprintf(page, "\n<p>The error first jumps at <a href=#layer%.0f>",
            number_in(report, "first_jump"));
    write_layer_name(page, jump);
    fputs("</a>.\n", page);
}

brazen_status bz_write_page(const char *path, const json_t *report, const brazen_tensor *results,
                            const brazen_tensor *expected, int count, brazen_error *err) {
    enum { MOST_PICTURED = 8 };
    const json_t *layers = json_object_get(report, "layers"),
                 *at = json_object_get(report, "first_jump");
    const json_t *jump =
        json_is_integer(at) ? json_array_get(layers, json_integer_value(at)) : NULL;
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    FILE *page = file.stream;
    fputs(head, page);
    write_summary(page, report, jump);
    write_outputs(page, json_object_get(report, "outputs"));
    for (int i = 0, pictured = 0; i < count && pictured < MOST_PICTURED; i++) {
        if (!expected[i].data || !bz_is_image_output(results[i].shape)) continue;
        pictured++;
        fputs("<h2>", page);
        write_text(page, results[i].name);
        fputs("</h2>\n<div class=figures>\n", page);
        if (!bz_write_figures(page, &results[i], &expected[i])) {
            bz_abandon_file(&file);
            return bz_out_of_memory(err);
        }
        fputs("</div>\n", page);
    }
    write_chart(page,
                (chart){"Error by layer", "tolerance", worst_error, number_in(report, "tolerance")},
                layers);
    write_chart(page,
                (chart){"Largest value by layer, in the reference", "FP16's limit", peak, 65504},
                layers);
    write_layers(page, layers, jump);
    return bz_commit_file(&file, err);
}
