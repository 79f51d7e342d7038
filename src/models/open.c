// Telling a checkpoint's family, and having it build the graph.
#include "models/family.h"
#include "models/locate.h"
#include "models/models.h"

#include <inttypes.h>
#include <string.h>

// A family comes before those that it contains.
static const bz_family *const families[] = {&bz_moge, &bz_depth_anything, &bz_timesformer,
                                            &bz_dinov2, &bz_resnet};

// A set of a family's weights in a file.
typedef struct {
    const bz_family *family;
    bool transformers;
    const char *group, *prefix;
} sighting;

bool bz_list_has(const char *list, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = list; length && (at = strstr(at, word)); at++)
        if ((at == list || at[-1] == ' ') && (at[length] == ',' || !at[length])) return true;
    return false;
}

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

static bool sight(bz_net *net, const bz_family *family, const bz_stored_tensor *tensor,
                  sighting *out) {
    const char *key = bz_without_compile_marks(net, tensor->key);
    const char *prefix = prefix_before(net, key, family->transformers_keys);
    *out = (sighting){family, prefix != NULL, tensor->group,
                      prefix ? prefix : prefix_before(net, key, family->original_keys)};
    return out->prefix;
}

// Training checkpoints also hold averaged weights and the optimiser's state.
static int preference(const sighting *seen) {
    const bool usual = bz_list_has("model, state_dict, model_state, model_state_dict", seen->group);
    return 2 * is_wrapper(seen->prefix) + (usual || !*seen->group);
}

static const char *place_of(bz_net *net, const sighting *seen) {
    return bz_key(net, "%s%s%s", seen->group, *seen->group && *seen->prefix ? "." : "",
                  seen->prefix);
}

// The likeliest set of the family's weights, and the next one.
static void look_for(bz_net *net, const bz_family *family, sighting *best, sighting *other) {
    for (int i = 0; i < net->checkpoint->tensors.count; i++) {
        sighting seen;
        if (!sight(net, family, &net->checkpoint->tensors.items[i], &seen)) continue;
        if (!best->family || preference(&seen) > preference(best)) {
            *other = *best;
            *best = seen;
        } else if (strcmp(seen.group, best->group) != 0 || strcmp(seen.prefix, best->prefix) != 0) {
            *other = seen;
        }
    }
}

static const char *all_names(bz_net *net) {
    const char *names = families[0]->names;
    for (int i = 1; i < BZ_COUNT(families); i++)
        names = bz_key(net, "%s, %s", names, families[i]->names);
    return names;
}

static const bz_family *named_family(bz_net *net, const char *name) {
    for (int i = 0; i < BZ_COUNT(families); i++)
        if (bz_list_has(families[i]->names, name)) return families[i];
    brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT, "there is no family '%.60s'; there are %s",
                      name, all_names(net));
    return NULL;
}

static void refuse_unknown(bz_net *net, const bz_family *asked, const sighting *inner) {
    const int count = net->checkpoint->tensors.count;
    const char *first = count ? net->checkpoint->tensors.items[0].name : "";
    if (!count) bz_refuse(net, "it holds no tensors");
    else if (asked)
        bz_refuse(net, "it holds no %s weights: its first tensor is '%.80s'", asked->name, first);
    else if (inner->family)
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "it is no built-in model, but has %s weights under '%.80s'. Export the "
                          "whole model to ONNX, or take that part alone with `family` (%s)",
                          inner->family->name, place_of(net, inner), inner->family->names);
    else
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "it is none of the built-in models (ResNet, DINOv2, Depth Anything, "
                          "MoGe-2, TimeSformer): its first tensor is '%.80s'. Export the model to "
                          "ONNX, or use brazen.compile in Python",
                          first);
}

static const bz_family *find_weights(bz_net *net) {
    const char *name = net->options->family;
    const bz_family *asked = name ? named_family(net, name) : NULL;
    sighting inner = {0};
    for (int i = 0; i < BZ_COUNT(families) && !bz_net_failed(net); i++) {
        sighting best = {0}, other = {0};
        if (!asked || asked == families[i]) look_for(net, families[i], &best, &other);
        if (!best.family) continue;
        if (!asked && !is_wrapper(best.prefix)) {
            if (!inner.family) inner = best;
            continue;
        }
        if (other.family)
            bz_warn(net, "'%s' has several sets of weights: using '%s', and not '%s'", net->title,
                    place_of(net, &best), place_of(net, &other));
        net->transformers = best.transformers;
        bz_choose_weights(net, best.group, best.prefix);
        return best.family;
    }
    refuse_unknown(net, asked, &inner);
    return NULL;
}

// ---- Building ----

static void read_config(bz_net *net, const char *path, const char *name, json_t **out) {
    const char *file = bz_net_checked(net, bz_sibling_path(&net->arena, path, name));
    brazen_error error;
    const brazen_status status = file && bz_exists(file) ? bz_read_json(file, out, &error) : 0;
    if (status != BRAZEN_OK) brazen_graph_fail(net->graph, status, "%s", error.message);
}

// A file in the original layout may lie beside the config of anything else, unless it has one of
// the names that model folders use.
static void read_configs(bz_net *net, const char *path, const bz_family *family) {
    if (!net->transformers && !bz_has_usual_name(path)) return;
    read_config(net, path, BZ_CONFIG_FILE, &net->config);
    if (!net->transformers) return;
    if (!net->config && !bz_net_failed(net))
        bz_warn(net,
                "'%s' has no " BZ_CONFIG_FILE
                " beside it, so it gets the settings of the published models",
                net->title);
    read_config(net, path, BZ_PROCESSOR_FILE, &net->processor);
    const char *type = bz_config_text(net, net->config, "model_type", NULL);
    if (type && !net->options->family && !bz_list_has(family->model_types, type))
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "it has the keys of %s, but the " BZ_CONFIG_FILE " beside it says "
                          "'%.40s'. Export the model to ONNX, or move that file away",
                          family->name, type);
}

static void build(bz_net *net, const char *path) {
    const brazen_model_options *options = net->options;
    net->title = bz_net_checked(net, bz_model_title(&net->arena, path));
    const bz_family *family = net->title ? find_weights(net) : NULL;
    if (!family) return;
    if (family != &bz_moge &&
        (options->num_tokens || options->resolution_level || options->onnx_compatible))
        brazen_graph_fail(net->graph, BRAZEN_BAD_ARGUMENT,
                          "`num_tokens`, `resolution_level` and `onnx_compatible` are for MoGe-2, "
                          "and this is %s",
                          family->name);
    if (net->checkpoint->holds_module)
        bz_warn(
            net,
            "'%s' is a whole pickled module, of which only the tensors are read. If its strides, "
            "pooling or activations are not those of the usual %s, use brazen.compile",
            net->title, family->name);
    read_configs(net, path, family);
    bz_annotate_family(net, family->name);
    if (!bz_net_failed(net)) family->build(net);
    if (bz_net_failed(net)) return;
    brazen_graph_annotate(net->graph, "parameters",
                          bz_key(net, "%" PRId64, bz_account_for_weights(net)));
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
    json_decref(net.config);
    json_decref(net.processor);
    bz_arena_free(&net.arena);
    const brazen_status status = brazen_graph_status(net.graph, err);
    if (status != BRAZEN_OK) {
        brazen_graph_destroy(net.graph);
        return bz_prefix(err, status, "'%s'", model);
    }
    *out = net.graph;
    return BRAZEN_OK;
}

bool bz_is_checkpoint_model(bz_bytes file) { return bz_is_checkpoint(file); }
