#include "cli/describe.h"

#include "base/number.h"
#include "base/shape.h"
#include "base/size.h"

#include <math.h>
#include <string.h>

const char *bz_text_in(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double bz_number_in(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

brazen_shape bz_shape_from_json(const json_t *sizes) {
    brazen_shape shape = {(int)bz_min((int64_t)json_array_size(sizes), BRAZEN_MAX_RANK)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = json_integer_value(json_array_get(sizes, (size_t)axis));
    return shape;
}

brazen_status bz_describe_engine(const brazen_engine *engine, json_t **out, brazen_error *err) {
    const char *text = brazen_engine_describe(engine);
    if (!text) return bz_fail(err, BRAZEN_BAD_FILE, "the engine is damaged: a plan is unreadable");
    *out = json_loads(text, 0, NULL);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

void bz_print_steps(const json_t *steps) {
    const bool is_timed = json_object_get(json_array_get(steps, 0), "ms");
    int width = 8;
    size_t index;
    const json_t *step;
    json_array_foreach(steps, index, step) {
        width = (int)bz_max(width, (int64_t)strnlen(bz_text_in(step, "tactic"), 60) + 2);
    }
    printf("%5s  %s%11s  %-*s%s\n", "#", is_timed ? "       ms  TFLOP/s     GB/s" : "    MFLOP",
           "bytes", width, "kernel", "modules");
    json_array_foreach(steps, index, step) {
        const double flops = bz_number_in(step, "flops"), bytes = bz_number_in(step, "bytes");
        const double ms = bz_number_in(step, "ms"), rate = ms > 0 ? 1e3 / ms : 0;
        printf("%5zu  ", index);
        if (is_timed) printf("%9.4f%9.3f%9.1f", ms, flops * rate / 1e12, bytes * rate / 1e9);
        else printf("%9.1f", flops / 1e6);
        printf("%11s  ", bz_size_text(bytes).text);
        bz_print_column(bz_text_in(step, "tactic"), width);
        bz_print_text(stdout, bz_text_in(step, "modules"));
        putchar('\n');
    }
}

static void print_ports(const char *label, const json_t *ports) {
    size_t index;
    const json_t *port;
    json_array_foreach(ports, index, port) {
        printf("  %-8s", label);
        bz_print_column(bz_text_in(port, "name"), 20);
        printf("%s %s", bz_text_in(port, "dtype"),
               bz_shape_text(bz_shape_from_json(json_object_get(port, "shape"))).text);
        const json_t *value = json_object_get(port, "value");
        for (size_t i = 0; i < json_array_size(value); i++)
            printf("%s%.15g", i ? ", " : " = ", json_number_value(json_array_get(value, i)));
        putchar('\n');
    }
}

static void print_float_layer(const char *module, const char *reason) {
    fputs("  floats  ", stdout);
    bz_print_text(stdout, module);
    fputs(": 8 bits ", stdout);
    bz_print_text(stdout, reason);
    putchar('\n');
}

static void print_race(const json_t *plan, bool layers) {
    const double own = bz_number_in(plan, "eight_bit_ms"), floats = bz_number_in(plan, "float_ms");
    const char *float_name = bz_text_in(plan, "float_precision");
    if (own > 0 && *float_name) {
        printf("  speed   %.3g ms, against %.3g ms in ", own, floats);
        bz_print_text(stdout, float_name);
        if (json_is_true(json_object_get(plan, "float_untuned"))) fputs(", not tuned", stdout);
        printf(": %.2f times as fast\n", floats / own);
    } else if (own > 0) {
        printf("  speed   %.3g ms; 8 bits took %.3g ms, so they are not used\n", floats, own);
    } else if (*float_name) {
        puts("  speed   untimed: it was not run beside the float plan on its own device");
    }
    const json_t *slow = *float_name ? json_object_get(plan, "slow_layers") : NULL;
    const size_t count = json_array_size(slow);
    for (size_t i = 0; layers && i < count; i++) {
        const char *module = json_string_value(json_array_get(slow, i));
        print_float_layer(module ? module : "", "were timed slower");
    }
    if (count && !layers)
        printf("  floats  %zu layer%s timed slower in 8 bits\n", count, count == 1 ? "" : "s");
}

static void print_plan(const json_t *plan, size_t index, bool layers) {
    printf("plan %zu: ", index + 1);
    bz_print_text(stdout, bz_text_in(plan, "target"));
    putchar(' ');
    bz_print_text(stdout, bz_text_in(plan, "precision"));
    const double kernels = bz_number_in(plan, "kernels");
    printf("%s, %.0f kernel%s, %.3g GFLOP, %s of working memory",
           json_is_true(json_object_get(plan, "cut")) ? " for photos" : "", kernels,
           kernels == 1 ? "" : "s", bz_number_in(plan, "flops") / 1e9,
           bz_size_text(bz_number_in(plan, "arena_bytes")).text);
    const double wide_share = bz_number_in(plan, "fp32_share");
    const double level_share = bz_number_in(plan, "eight_bit_share");
    if (level_share > 0)
        printf(", %.0f%% of its products' work in 8 bits", floor(100 * level_share));
    if (wide_share > 0) printf(", %.0f%% of its work in FP32", 100 * wide_share);
    if (*bz_text_in(plan, "tuned_on")) fputs(", tuned on ", stdout);
    else if (strcmp(bz_text_in(plan, "target"), "cpu") != 0) fputs(", not tuned", stdout);
    bz_print_text(stdout, bz_text_in(plan, "tuned_on"));
    putchar('\n');
    print_race(plan, layers);
    print_ports("input", json_object_get(plan, "inputs"));
    print_ports("output", json_object_get(plan, "outputs"));
    if (layers) bz_print_steps(json_object_get(plan, "steps"));
}

bz_error_string bz_error_text(const json_t *error) {
    bz_error_string string = {"not finite"};
    if (json_is_number(error))
        snprintf(string.text, sizeof string.text, "%.2e", json_number_value(error));
    return string;
}

static void print_check(const char *precision, const json_t *check, bool layers) {
    enum { USUALLY_LISTED = 12 };
    bz_print_text(stdout, precision);
    printf(" check %s ", json_is_true(json_object_get(check, "emulated")) ? "emulated on" : "on");
    bz_print_text(stdout, bz_text_in(check, "device"));
    const json_t *widened = json_object_get(check, "widened"), *entry;
    const size_t count = json_array_size(widened);
    printf(": error %s, tolerance %g, ", bz_error_text(json_object_get(check, "error")).text,
           bz_number_in(check, "tolerance"));
    if (!json_is_true(json_object_get(check, "met"))) puts("which cannot be met short of FP32");
    else if (!count) puts("nothing widened");
    else
        printf("%zu value%s widened (before: %s)\n", count, count == 1 ? "" : "s",
               bz_error_text(json_object_get(check, "error_before")).text);
    size_t index;
    json_array_foreach(json_object_get(check, "samples"), index, entry) {
        fputs("  sample  ", stdout);
        bz_print_column(bz_text_in(entry, "name"), 20);
        puts(bz_error_text(json_object_get(entry, "error")).text);
    }
    json_array_foreach(json_object_get(check, "input_ranges"), index, entry) {
        fputs("  input   ", stdout);
        bz_print_column(bz_text_in(entry, "name"), 20);
        printf("needs FP32 unless its peak is from %.2g", bz_number_in(entry, "least"));
        if (json_is_number(json_object_get(entry, "most")))
            printf(" to %.2g\n", bz_number_in(entry, "most"));
        else puts(" up");
    }
    json_array_foreach(widened, index, entry) {
        if (index == USUALLY_LISTED && !layers) {
            printf("  and %zu more, which `brazen inspect --layers` lists\n", count - index);
            break;
        }
        fputs("  ", stdout);
        bz_print_column(bz_text_in(entry, "precision"), 8);
        bz_print_text(stdout, bz_text_in(entry, "name"));
        if (*bz_text_in(entry, "module")) fputs(" in ", stdout);
        bz_print_text(stdout, bz_text_in(entry, "module"));
        fputs(": ", stdout);
        bz_print_text(stdout, bz_text_in(entry, "reason"));
        putchar('\n');
    }
}

static void print_eight_bit_check(const json_t *check) {
    const char *metric = bz_text_in(check, "metric");
    const double loss = bz_number_in(check, "loss"), tolerance = bz_number_in(check, "tolerance");
    printf(", and checked on %.0f others %s ", bz_number_in(check, "samples"),
           json_is_true(json_object_get(check, "emulated")) ? "by emulation on" : "on");
    bz_print_text(stdout, bz_text_in(check, "device"));
    fputs("\n  ", stdout);
    bz_print_text(stdout, metric);
    if (strcmp(metric, "relative error") == 0) printf(" %.4f, at most %g", loss, tolerance);
    else
        printf(" %.4f, at least %g (relative error %.3f)", 1 - loss, 1 - tolerance,
               bz_number_in(check, "error"));
}

void bz_print_calibration(const json_t *calibration, bool layers) {
    enum { USUALLY_LISTED = 12 };
    bz_print_text(stdout, bz_text_in(calibration, "precision"));
    printf(" calibrated on %.0f samples", bz_number_in(calibration, "samples"));
    const json_t *check = json_object_get(calibration, "check"), *layer;
    if (check) print_eight_bit_check(check);
    putchar('\n');
    size_t index, listed = 0, others = 0;
    json_array_foreach(json_object_get(calibration, "float_layers"), index, layer) {
        const char *reason = bz_text_in(layer, "reason");
        if (!layers && (listed == USUALLY_LISTED || strstr(reason, "time"))) {
            others++;
            continue;
        }
        print_float_layer(bz_text_in(layer, "module"), reason);
        listed++;
    }
    if (others)
        printf("  floats  %zu %slayer%s, which `brazen inspect --layers` lists\n", others,
               listed ? "more " : "small ", others == 1 ? "" : "s");
}

void bz_print_eight_bits(const json_t *engine, bool layers) {
    const json_t *calibration = json_object_get(engine, "calibration");
    const json_t *plan = json_array_get(json_object_get(engine, "plans"), 0);
    if (!calibration) return;
    bz_print_calibration(calibration, layers);
    printf("  share   %.0f%% of the products' work is in 8 bits\n",
           floor(100 * bz_number_in(plan, "eight_bit_share")));
    print_race(plan, layers);
}

static void print_precision(const json_t *engine, bool layers) {
    const json_t *options = json_object_get(engine, "options"), *entry;
    const char *precision;
    size_t index;
    json_object_foreach(json_object_get(engine, "checks"), precision, entry) {
        print_check(precision, entry, layers);
        if (json_is_true(json_object_get(entry, "built_in_samples")) &&
            !json_object_get(json_object_get(engine, "annotations"), "recipe"))
            puts("  these samples are normalised photos; if your inputs are not, give --samples");
    }
    if ((entry = json_object_get(engine, "calibration"))) bz_print_calibration(entry, layers);
    json_array_foreach(json_object_get(options, "keep_fp32"), index, entry) {
        fputs("kept in FP32: ", stdout);
        bz_print_text(stdout, json_string_value(entry));
        putchar('\n');
    }
    if (json_is_true(json_object_get(options, "no_check"))) puts("the precision was not checked");
}

static void print_engine(const json_t *engine, bool layers) {
    bz_print_text(stdout, bz_text_in(engine, "path"));
    printf(": %s, built by Brazen ", bz_size_text(bz_number_in(engine, "file_bytes")).text);
    bz_print_text(stdout, bz_text_in(engine, "brazen"));
    const char *family = bz_text_in(json_object_get(engine, "annotations"), "family");
    if (*family) fputs(", family ", stdout);
    bz_print_text(stdout, family);
    puts(json_is_true(json_object_get(engine, "stripped")) ? ", stripped" : "");
    print_ports("input", json_object_get(engine, "inputs"));
    const json_t *plans = json_object_get(engine, "plans");
    for (size_t i = 0; i < json_array_size(plans); i++)
        print_plan(json_array_get(plans, i), i, layers);
    print_precision(engine, layers);
    const double source_bytes = bz_number_in(engine, "source_bytes");
    if (source_bytes > 0 && json_array_size(plans))
        printf("--strip would save %s, and leave an engine that runs only these plans\n",
               bz_size_text(source_bytes).text);
}

brazen_status bz_report_engine(const bz_cli *cli, json_t *engine, brazen_error *err) {
    const json_t *plans = json_object_get(engine, "plans");
    for (size_t i = 0; i < json_array_size(plans) && !cli->layers; i++)
        json_object_del(json_array_get(plans, i), "steps");
    if (cli->json) return bz_print_json(engine, err);
    bz_end_progress();
    print_engine(engine, cli->layers);
    json_decref(engine);
    return BRAZEN_OK;
}
