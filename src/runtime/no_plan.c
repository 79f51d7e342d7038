// The message for a plan that an engine lacks and cannot make.
#include "base/shape.h"
#include "base/shell.h"
#include "runtime/request.h"

#include <stdlib.h>

// As `--shapes` takes them. NULL when memory runs out.
static const char *list_shapes(bz_arena *arena, const brazen_tensor *inputs, int count) {
    const char *list = "";
    for (int i = 0; list && i < count; i++)
        list = bz_format(arena, "%s%s%s:%s", list, i ? "," : "", inputs[i].name,
                         bz_shape_text(inputs[i].shape).text);
    return list;
}

static bool print_plans(FILE *text, bz_arena *arena, const brazen_engine *engine) {
    enum { MOST_LISTED = 12 }; // which leaves the command room in the message
    int listed = 0;
    for (int i = 0; i < engine->plan_count; i++) {
        const bz_plan *plan = &engine->plans[i];
        if (engine->plans[i].is_cut || ++listed > MOST_LISTED) continue;
        const char *shapes = list_shapes(arena, plan->inputs, plan->input_count);
        if (!shapes) return false;
        fprintf(text, "%s%s %.80s", listed > 1 ? "; " : "", plan->target.name, shapes);
    }
    if (listed > MOST_LISTED) fprintf(text, "; and %d more", listed - MOST_LISTED);
    if (!listed) fputs("none", text);
    return true;
}

static bool print_option(FILE *text, const char *option, const char *value) {
    fprintf(text, " %s ", option);
    if (value) bz_print_shell_word(text, value);
    return value != NULL;
}

static bool print_command(FILE *text, bz_arena *arena, const brazen_engine *engine,
                          const bz_device *device, const bz_plan_request *request) {
    const char *file = engine->path ? engine->path : "ENGINE";
    fputs("brazen build ", text);
    bz_print_shell_word(text, bz_engine_has_source(engine) ? file : "MODEL");
    print_option(text, "--target", device->target.name);
    const brazen_tensor *inputs = request->inputs;
    const int count = request->input_count;
    // A plan that starts inside the model comes with the one for its photos' size.
    for (int i = 0; i < count; i++)
        if (!bz_find_port(engine->inputs, engine->input_count, inputs[i].name))
            return print_option(text, "--size", "WxH");
    bool is_whole = !count || print_option(text, "--shapes", list_shapes(arena, inputs, count));
    for (int i = 0; i < count; i++)
        if (bz_input_decides_shapes(engine, inputs[i].name))
            is_whole &=
                print_option(text, "--input", bz_format(arena, "%s=FILE.npy", inputs[i].name));
    return is_whole;
}

static bool print_message(FILE *text, bz_arena *arena, const brazen_engine *engine,
                          const bz_device *device, const bz_plan_request *request) {
    const char *shapes = list_shapes(arena, request->inputs, request->input_count);
    if (!shapes) return false;
    fprintf(text,
            "the engine has no plan that Brazen %s can run on %s%s%s (it has: ", BRAZEN_VERSION,
            device->target.name, *shapes ? " at " : "", shapes);
    if (!print_plans(text, arena, engine)) return false;
    fprintf(text, "), and %s: ",
            bz_engine_has_source(engine)
                ? "libbrazen-runtime cannot make one. Add it with"
                : "it is stripped, so none can be made. Build one from the model with");
    return print_command(text, arena, engine, device, request);
}

brazen_status bz_fail_without_plan(const brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, brazen_error *err) {
    char *message = NULL;
    size_t size;
    FILE *text = open_memstream(&message, &size);
    if (!text) return bz_out_of_memory(err);
    bz_arena arena = {0};
    const bool is_whole = print_message(text, &arena, engine, device, request);
    const brazen_status status = fclose(text) == 0 && is_whole
                                     ? bz_fail(err, BRAZEN_NO_PLAN, "%s", message)
                                     : bz_out_of_memory(err);
    bz_arena_free(&arena);
    free(message);
    return status;
}
