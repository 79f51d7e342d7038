// Telling a checkpoint's family, and having it build the graph.
#include "models/families.h"
#include "models/locate.h"
#include "models/models.h"

#include <string.h>

// A set of a family's weights in a file.
typedef struct {
    const bz_family *family;
    bool transformers;
    const char *group, *prefix;
} weight_set;

// ---- Finding the weights ----

// Whether only training wrappers, such as DistributedDataParallel, have added `prefix`.
static bool is_wrapper(const char *prefix) {
    static const char *const wrappers[] = {"module.", "model.", "net."};
    for (int i = 0; i < BZ_COUNT(wrappers); i++)
        if (strncmp(prefix, wrappers[i], strlen(wrappers[i])) == 0)
            return is_wrapper(prefix + strlen(wrappers[i]));
    return !*prefix;
}

// What comes before the first of `keys` that `key` ends with, or NULL.
static const char *prefix_before(bz_net *net, const char *key, const char *const *keys) {
    for (; *keys; keys++) {
        const int extra = (int)strlen(key) - (int)strlen(*keys);
        if (extra >= 0 && strcmp(key + extra, *keys) == 0 && (!extra || key[extra - 1] == '.'))
            return bz_key(net, "%.*s", extra, key);
    }
    return NULL;
}

static bool find_set(bz_net *net, const bz_family *family, const bz_stored_tensor *tensor,
                     weight_set *out) {
    const char *key = bz_without_compile_marks(net, tensor->key);
    const char *prefix = prefix_before(net, key, family->transformers_keys);
    *out = (weight_set){family, prefix != NULL, tensor->group,
                        prefix ? prefix : prefix_before(net, key, family->original_keys)};
    return out->prefix;
}

// What the option `weight_set` calls it: where it lies, or "." at the top of the file.
static const char *name_of(bz_net *net, const weight_set *set) {
    const int length = (int)strlen(set->prefix) - 1; // without its last dot
    if (length < 0) return *set->group ? set->group : ".";
    return bz_key(net, "%s%s%.*s", set->group, *set->group ? "." : "", length, set->prefix);
}

static const char *place_of(bz_net *net, const weight_set *set) {
    return bz_key(net, "%s%s%s", set->group, *set->group && *set->prefix ? "." : "", set->prefix);
}

typedef BZ_LIST(weight_set) weight_sets;

// Whether `part` is `whole`, or the base model that one of transformers' classes with a head holds.
static bool belongs_to(const weight_set *part, const weight_set *whole) {
    const size_t length = strlen(whole->prefix);
    if (strcmp(part->group, whole->group) != 0 || strncmp(part->prefix, whole->prefix, length) != 0)
        return false;
    const char *member = part->prefix + length;
    for (const char *const *key = whole->family->transformers_keys; *key; key++)
        if (whole->transformers && strncmp(*key, member, strlen(member)) == 0) return true;
    return !*member;
}

static void add_set(bz_net *net, weight_sets *sets, const weight_set *set) {
    for (int i = 0; i < sets->count; i++) {
        if (belongs_to(set, &sets->items[i])) return;
        if (!belongs_to(&sets->items[i], set)) continue;
        sets->items[i] = *set;
        return;
    }
    weight_set *slot = bz_net_checked(net, BZ_PUSH(&net->arena, sets));
    if (slot) *slot = *set;
}

static weight_sets find_sets(bz_net *net, const bz_family *family) {
    weight_sets sets = {0};
    for (int i = 0; i < net->checkpoint->tensors.count; i++) {
        weight_set set;
        if (find_set(net, family, &net->checkpoint->tensors.items[i], &set))
            add_set(net, &sets, &set);
    }
    return sets;
}

// The set that the user names, else the only one, else the one that upstream's loader takes.
static const weight_set *choose_set(bz_net *net, weight_sets sets) {
    const char *asked = net->options->weight_set;
    if (!asked && sets.count == 1) return sets.items;
    const weight_set *chosen = NULL;
    for (int i = 0; i < sets.count; i++) {
        const weight_set *set = &sets.items[i];
        const char *wanted = asked ? asked : set->family->upstream_group;
        if (!wanted || strcmp(wanted, asked ? name_of(net, set) : set->group) != 0) continue;
        if (chosen) return NULL;
        chosen = set;
    }
    return chosen;
}

static void refuse_choice(bz_net *net, weight_sets sets) {
    const char *asked = net->options->weight_set, *names = "";
    for (int i = 0; i < sets.count; i++)
        names = bz_key(net, "%s%s'%.80s'", names, i ? ", " : "", name_of(net, &sets.items[i]));
    const char *cause = asked ? bz_key(net, "it has no set of weights named '%.80s'", asked)
                              : "it has several sets of weights";
    brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT, "%s. Give `weight_set` one of these: %s",
                      cause, names);
}

static void refuse_unknown(bz_net *net, const bz_family *asked, const weight_set *inner) {
    const int count = net->checkpoint->tensors.count;
    const char *first = count ? net->checkpoint->tensors.items[0].name : "";
    if (!count) bz_refuse(net, "it holds no tensors");
    else if (asked)
        bz_refuse(net, "it holds no %s weights: its first tensor is '%.80s'", asked->name, first);
    else if (inner->family)
        brazen_graph_fail(
            net->graph, BRAZEN_UNSUPPORTED,
            "it is no built-in model, but has %s weights under '%.80s'. Take that "
            "part alone with `family` (%s), or for the whole use brazen.compile or ONNX",
            inner->family->name, place_of(net, inner), inner->family->names);
    else
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "neither its tensors (the first is '%.80s') nor a " BZ_CONFIG_FILE
                          " show a built-in model (%s). " BZ_OTHER_ROUTES,
                          first, bz_list_families(false).text);
}

// Whether the file is the family's; if so, takes a set of its weights or fails. Unless `as_part`,
// one inside a larger model is only noted in `inner`.
static bool take_weights(bz_net *net, const bz_family *family, bool as_part, weight_set *inner) {
    const weight_sets sets = find_sets(net, family);
    if (!sets.items) return false;
    const weight_set *chosen = choose_set(net, sets);
    bool may_take = as_part || (chosen && net->options->weight_set);
    for (int i = 0; i < sets.count; i++)
        may_take |= (!chosen || chosen == &sets.items[i]) && is_wrapper(sets.items[i].prefix);
    if (!may_take) {
        if (!inner->family) *inner = chosen ? *chosen : sets.items[0];
        return false;
    }
    if (!chosen) {
        refuse_choice(net, sets);
        return true;
    }
    net->transformers = chosen->transformers;
    bz_choose_weights(net, chosen->group, chosen->prefix);
    return true;
}

// ---- Telling the family ----

// What the config beside a file says. Its fault counts only once it proves to be that file's
// config.
typedef struct {
    const bz_family *family;
    brazen_status status;
    brazen_error error;
    bool is_read;
} config_verdict;

// By the user's word, else by the config's type, else by the keys.
static const bz_family *find_family(bz_net *net, const config_verdict *config) {
    const char *name = net->options->family;
    const bz_family *asked = name ? bz_family_named(name) : NULL;
    weight_set inner = {0};
    if (name && !asked)
        brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT,
                          "there is no family '%.60s'; there are %s", name,
                          bz_list_families(true).text);
    const bz_family *first = name ? asked : config->family;
    if (first && take_weights(net, first, asked, &inner)) return first;
    for (const bz_family *const *family = bz_families; !name && *family; family++)
        if (!(*family)->needs_config && take_weights(net, *family, false, &inner)) return *family;
    if (!name && config->status != BRAZEN_OK)
        brazen_graph_fail(net->graph, config->status, "%s", config->error.message);
    refuse_unknown(net, inner.family ? NULL : first, &inner);
    return NULL;
}

// A file in the original layout may lie beside the config of anything else, unless it has one of
// the names that model folders use. Returns whether the config names the family.
static bool accept_configs(bz_net *net, const char *path, const bz_family *family,
                           const config_verdict *config) {
    if (!net->transformers && !bz_has_usual_name(path)) {
        json_decref(net->config);
        net->config = NULL;
        net->model_type = NULL;
        return false;
    }
    const bool is_overruled = net->options->family && config->is_read && net->transformers;
    if (config->status != BRAZEN_OK && !is_overruled)
        brazen_graph_fail(net->graph, config->status, "%s", config->error.message);
    if (config->family && config->family != family && !net->options->family)
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "it has the keys of %s, but the " BZ_CONFIG_FILE " beside it is of %s. "
                          "Move that file away, or give `family`",
                          family->name, config->family->name);
    if (family->needs_config && !net->config)
        bz_refuse(net, "%s needs its " BZ_CONFIG_FILE " beside the weights", family->name);
    brazen_error error;
    const brazen_status status = bz_read_processor_config(net, path, &error);
    if (status != BRAZEN_OK) brazen_graph_fail(net->graph, status, "%s", error.message);
    return config->family == family;
}

// Networks with other maths can have the same tensors.
static void refuse_doubt(bz_net *net, const bz_family *family) {
    const char *doubt = NULL, *name;
    const bz_stored_module *whole = bz_next_module(net, &(int){0}, &name);
    if (net->transformers) doubt = "it has no " BZ_CONFIG_FILE " to give its settings";
    else if (family->find_doubt) doubt = family->find_doubt(net);
    if (!doubt && whole && whole->class_name && !family->checks_modules)
        doubt = "it is a whole pickled module, whose code and settings are not read";
    if (doubt)
        brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT,
                          "it has the tensors of %s, but %s. If it is the usual one, give "
                          "`family=%s`; otherwise use brazen.compile or ONNX",
                          family->name, doubt,
                          bz_family_named(family->name) ? family->name : "NAME");
}

// ---- Building ----

static void build(bz_net *net, const char *path) {
    net->title = bz_net_checked(net, bz_model_title(&net->arena, path));
    if (!net->title) return;
    config_verdict config = {0};
    config.status = bz_read_config(net, path, &config.error);
    config.is_read = config.status == BRAZEN_OK;
    if (config.is_read)
        config.status = bz_family_of_config(net->config, &config.family, &config.error);
    if (config.status == BRAZEN_OUT_OF_MEMORY) bz_net_checked(net, NULL);
    const bz_family *family = find_family(net, &config);
    if (!family || bz_net_failed(net)) return;
    if (!family->takes_token_options && bz_token_option(net->options))
        brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT, "%s is for MoGe-2, and this is %s",
                          bz_token_option(net->options), family->name);
    if (!accept_configs(net, path, family, &config) && !net->options->family)
        refuse_doubt(net, family);
    bz_annotate_family(net, family->name);
    if (!bz_net_failed(net)) family->build(net);
    if (bz_net_failed(net)) return;
    bz_annotate(net, "parameters", json_integer(bz_account_for_weights(net)));
    brazen_module(net->graph, "%s", "");
}

brazen_status bz_open_checkpoint_model(const char *model, const brazen_model_options *options,
                                       brazen_graph **out, brazen_error *err) {
    static const brazen_model_options defaults;
    *out = NULL;
    bz_net net = {.options = options ? options : &defaults};
    char path[PATH_MAX];
    BZ_TRY(bz_locate_model(model, &net.options->reporter, path, err));
    BZ_TRY(bz_checkpoint_open(path, &net.checkpoint, err));
    net.graph = brazen_graph_create();
    bz_give_checkpoint(net.checkpoint, net.graph);
    if (!bz_net_failed(&net)) build(&net, path);
    bz_close_net(&net);
    const brazen_status status = brazen_graph_status(net.graph, err);
    if (status != BRAZEN_OK) {
        brazen_graph_destroy(net.graph);
        return bz_prefix(err, status, "'%s'", model);
    }
    *out = net.graph;
    return BRAZEN_OK;
}

bool bz_is_checkpoint_model(bz_bytes file) { return bz_is_checkpoint(file); }
