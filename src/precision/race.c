#include "precision/race.h"

#include "passes/tools/activations.h"

#include <math.h>
#include <string.h>

// ---- Whole plans ----

// Other programs can only slow a run down, so the fastest counts.
static brazen_status time_turn(const bz_probe *probe, double *best, brazen_error *err) {
    enum { MOST_RUNS = 200, TURN_MILLISECONDS = 50 };
    double times[MOST_RUNS];
    const int count = (int)fmax(1, fmin(MOST_RUNS, TURN_MILLISECONDS / *best));
    const brazen_context *context = probe->context;
    BZ_TRY(context->executor->time(context->chosen->state, &probe->run, false, count, times, err));
    for (int i = 0; i < count; i++) *best = fmin(*best, times[i]);
    return BRAZEN_OK;
}

brazen_status bz_time_plans(bz_probe *const *probes, int count, const brazen_tensor *inputs,
                            const brazen_reporter *reporter, double *milliseconds,
                            brazen_error *err) {
    enum { TURNS = 6, FEWEST_TURNS = 2, SLOW_MILLISECONDS = 1000 };
    for (int i = 0; i < count; i++) {
        bz_start_probe(probes[i], inputs);
        milliseconds[i] = INFINITY;
    }
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn >= FEWEST_TURNS && milliseconds[0] + milliseconds[1] > SLOW_MILLISECONDS) break;
        BZ_TRY(bz_progress(reporter, "timing 8 bits against floats", turn, TURNS, err));
        for (int i = 0; i < count; i++) BZ_TRY(time_turn(probes[i], &milliseconds[i], err));
    }
    return BRAZEN_OK;
}

// ---- Layers ----

// For a module whose products follow several rules.
static const bz_level_rule several;

static bool name_products(bz_layer_names *names, const bz_activation *activation,
                          const bz_level_rule *rule) {
    bz_arena *arena = names->arena;
    for (int i = 0; i < activation->products.count; i++) {
        const bz_name_list *modules = &activation->products.items[i]->modules;
        for (int k = 0; k < modules->count; k++) {
            const char *module = bz_strdup(arena, modules->items[k]);
            if (!module) return false;
            const bz_level_rule *known = bz_dict_get(&names->rules, module);
            const bz_level_rule *owner = known && known != rule ? &several : rule;
            if (!bz_dict_set(arena, &names->rules, module, (void *)owner)) return false;
        }
    }
    const char **own = &names->modules[rule - names->passes->level_rules];
    return (*own = bz_strdup(arena, activation->module));
}

void bz_note_layer_names(void *user, bz_graph *graph, const bz_activations *activations) {
    bz_layer_names *names = user;
    names->modules = BZ_NEW(names->arena, const char *, names->passes->level_rule_count);
    bool has_room = names->modules;
    for (int i = 0; i < activations->count && has_room; i++) {
        const bz_activation *one = &activations->items[i];
        const bz_level_rule *rule = bz_find_level_rule(one, names->passes);
        if (rule && one->products.count) has_room = name_products(names, one, rule);
    }
    if (!has_room) bz_graph_fail(graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
}

// Sets the flag of each rule whose products the step covers, and counts them.
static int find_rules_in(const bz_layer_names *names, char *modules, bool *is_covered) {
    int count = 0;
    for (char *next; modules; modules = next) {
        if ((next = strstr(modules, ", "))) *next = '\0', next += 2;
        const bz_level_rule *rule = bz_dict_get(&names->rules, modules);
        if (!rule || rule == &several) continue;
        bool *flag = &is_covered[rule - names->passes->level_rules];
        count += !*flag;
        *flag = true;
    }
    return count;
}

// Milliseconds by rule. A step with no product, such as a norm or a quantiser, counts for the next
// layer, and one with several layers is shared evenly.
static brazen_status time_layers(const bz_probe *probe, const bz_layer_names *names, double **out,
                                 brazen_error *err) {
    const bz_plan *plan = probe->plan;
    const int rule_count = names->passes->level_rule_count;
    double *steps = BZ_NEW(names->arena, double, plan->step_count), unclaimed = 0;
    bool *is_covered = BZ_NEW(names->arena, bool, rule_count);
    *out = BZ_NEW(names->arena, double, rule_count);
    if (!steps || !is_covered || !*out) return bz_out_of_memory(err);
    const brazen_context *context = probe->context;
    BZ_TRY(context->executor->time_steps(context->chosen->state, &probe->run, steps, err));
    for (int step = 0; step < plan->step_count; step++) {
        char *modules = bz_strdup(names->arena, plan->steps[step].modules);
        if (!modules) return bz_out_of_memory(err);
        const int count = find_rules_in(names, modules, is_covered);
        unclaimed += steps[step];
        for (int i = 0; i < rule_count; i++) {
            if (is_covered[i]) (*out)[i] += unclaimed / count;
            is_covered[i] = false;
        }
        if (count) unclaimed = 0;
    }
    return BRAZEN_OK;
}

brazen_status bz_find_slow_layers(const bz_probe *narrow, const bz_probe *wide,
                                  const bz_layer_names *names, bz_slow_layers *out,
                                  brazen_error *err) {
    const double least_loss = 0.03; // of the plan's time
    double *own, *floats, lost = 0, total = 0;
    BZ_TRY(time_layers(narrow, names, &own, err));
    BZ_TRY(time_layers(wide, names, &floats, err));
    *out = (bz_slow_layers){0};
    bool any_gains = false;
    for (int i = 0; i < names->passes->level_rule_count; i++) {
        total += own[i];
        if (floats[i] > 0 && own[i] > floats[i]) {
            const char **module = BZ_PUSH(names->arena, &out->modules);
            if (!module) return bz_out_of_memory(err);
            *module = names->modules[i];
            lost += own[i] - floats[i];
        } else {
            bz_level_rule *rule = BZ_PUSH(names->arena, &out->other_rules);
            if (!rule) return bz_out_of_memory(err);
            *rule = names->passes->level_rules[i];
            any_gains |= own[i] > 0;
        }
    }
    if (!any_gains || lost < least_loss * total) *out = (bz_slow_layers){0};
    return BRAZEN_OK;
}
