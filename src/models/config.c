#include "models/config.h"

#include "base/json.h"
#include "base/words.h"
#include "models/locate.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COUNT = 1000000 };

static brazen_status read_beside(bz_net *net, const char *path, const char *name, json_t **out,
                                 brazen_error *err) {
    const char *file = bz_sibling_path(&net->arena, path, name);
    if (!file) return bz_out_of_memory(err);
    return bz_exists(file) ? bz_read_json(file, out, err) : BRAZEN_OK;
}

brazen_status bz_read_config(bz_net *net, const char *path, brazen_error *err) {
    BZ_TRY(read_beside(net, path, BZ_CONFIG_FILE, &net->config, err));
    net->model_type = json_string_value(json_object_get(net->config, "model_type"));
    return BRAZEN_OK;
}

// A processor for images and text keeps the former's settings inside its own, and those come first.
brazen_status bz_read_processor_config(bz_net *net, const char *path, brazen_error *err) {
    json_t *combined = NULL;
    BZ_TRY(read_beside(net, path, BZ_COMBINED_PROCESSOR_FILE, &combined, err));
    net->processor = json_incref(bz_config_member(combined, "image_processor"));
    json_decref(combined);
    return net->processor ? BRAZEN_OK
                          : read_beside(net, path, BZ_PROCESSOR_FILE, &net->processor, err);
}

json_t *bz_config_member(const json_t *config, const char *key) {
    json_t *member = json_object_get(config, key);
    return json_is_null(member) ? NULL : member;
}

// Whether there is a member to read.
static bool check(bz_net *net, const json_t *member, const char *key, bool fits, const char *type) {
    if (!member || json_is_null(member)) return false;
    if (!fits) bz_refuse(net, "'%s' in its config must be %s", key, type);
    return fits;
}

bool bz_config_flag(bz_net *net, const json_t *config, const char *key, bool otherwise) {
    const json_t *member = json_object_get(config, key);
    return check(net, member, key, json_is_boolean(member), "true or false") ? json_is_true(member)
                                                                             : otherwise;
}

double bz_config_number(bz_net *net, const json_t *config, const char *key, double otherwise) {
    const json_t *member = json_object_get(config, key);
    return check(net, member, key, json_is_number(member), "a number") ? json_number_value(member)
                                                                       : otherwise;
}

static const char *as_text(bz_net *net, const json_t *member, const char *key,
                           const char *otherwise) {
    return check(net, member, key, json_is_string(member), "text") ? json_string_value(member)
                                                                   : otherwise;
}

static int as_count(bz_net *net, const json_t *member, const char *key, int otherwise) {
    const json_int_t count = json_is_integer(member) ? json_integer_value(member) : -1;
    return check(net, member, key, count >= 0 && count <= MAX_COUNT,
                 "a whole number from 0 to a million")
               ? (int)count
               : otherwise;
}

const char *bz_config_text(bz_net *net, const json_t *config, const char *key,
                           const char *otherwise) {
    return as_text(net, json_object_get(config, key), key, otherwise);
}

int bz_config_count(bz_net *net, const json_t *config, const char *key, int otherwise) {
    return as_count(net, json_object_get(config, key), key, otherwise);
}

static const json_t *item(bz_net *net, const json_t *config, const char *key, int index) {
    const json_t *member = json_object_get(config, key);
    if (!json_is_array(member)) return member;
    if ((size_t)index >= json_array_size(member))
        bz_refuse(net, "'%s' in its config needs at least %d items", key, index + 1);
    return json_array_get(member, (size_t)index);
}

int bz_config_count_at(bz_net *net, const json_t *config, const char *key, int index,
                       int otherwise) {
    return as_count(net, item(net, config, key, index), key, otherwise);
}

const char *bz_config_text_at(bz_net *net, const json_t *config, const char *key, int index,
                              const char *otherwise) {
    return as_text(net, item(net, config, key, index), key, otherwise);
}

// 4 and 4.0 are the same setting.
static bool same_setting(const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b)) return json_number_value(a) == json_number_value(b);
    if (!json_is_array(a) || json_array_size(a) != json_array_size(b)) return json_equal(a, b);
    for (size_t i = 0; i < json_array_size(b); i++)
        if (!same_setting(json_array_get(a, i), json_array_get(b, i))) return false;
    return json_is_array(b);
}

void bz_config_require(bz_net *net, const json_t *config, const char *key, const char *json) {
    const json_t *member = bz_config_member(config, key);
    json_t *known = member ? bz_net_checked(net, json_loads(json, JSON_DECODE_ANY, NULL)) : NULL;
    if (known && !same_setting(member, known)) {
        char *text = bz_json_dump(member, JSON_ENCODE_ANY);
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "its config sets '%s' to %.60s, and the built-in model has only %s; "
                          "export it to ONNX instead",
                          key, text ? text : "something else", json);
        free(text);
    }
    json_decref(known);
}

// Older releases of transformers saved their settings for generating text with every model.
static bool is_harmless(const char *key) {
    static const char bookkeeping[] =
        "architectures model_type dtype torch_dtype transformers_version id2label label2id "
        "num_labels problem_type finetuning_task task_specific_params return_dict torchscript "
        "output_attentions output_hidden_states chunk_size_feed_forward gradient_checkpointing "
        "is_encoder_decoder is_decoder add_cross_attention cross_attention_hidden_size use_cache "
        "tie_word_embeddings tie_encoder_decoder tokenizer_class prefix use_bfloat16 "
        "tf_legacy_loss "
        "attn_implementation stage_names init_std init_xavier_std transformers.js_config";
    static const char generation[] =
        "bad_words_ids begin_suppress_tokens suppress_tokens do_sample early_stopping max_length "
        "min_length num_beams num_beam_groups num_return_sequences output_scores "
        "remove_invalid_values return_dict_in_generate temperature top_k top_p typical_p";
    static const char patterns[] =
        "@(_*|*dropout*|*layerdrop|drop_path*|initializer_*|*_token_id|*_penalty|*_ngram_size)";
    return bz_has_word(bookkeeping, key) || bz_has_word(generation, key) ||
           fnmatch(patterns, key, FNM_EXTMATCH) == 0;
}

void bz_config_allow(bz_net *net, const json_t *config, const char *members) {
    bz_config_require(net, config, "pruned_heads", "{}");
    bz_config_require(net, config, "num_channels", "3");
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)config, key, value) {
        if (!json_is_null(value) && !bz_has_word(members, key) && !is_harmless(key) &&
            strcmp(key, "pruned_heads") != 0)
            brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                              "its config has '%.60s', which the built-in model does not know. "
                              "Remove that if it does not change the maths, or use brazen.compile "
                              "or ONNX",
                              key);
    }
}

void bz_check_timm_arguments(bz_net *net) {
    static const char harmless[] = "num_classes, in_chans, img_size, dynamic_img_size, drop_rate, "
                                   "drop_path_rate, zero_init_last, pretrained";
    if (bz_config_member(net->config, "pretrained_cfg"))
        bz_config_allow(
            net, net->config,
            "architecture num_classes num_features global_pool pretrained_cfg model_args "
            "label_names label_descriptions do_pooling");
    bz_config_require(net, bz_config_member(net->config, "model_args"), "in_chans", "3");
    const char *key;
    const json_t *value;
    json_object_foreach(bz_config_member(net->config, "model_args"), key, value) {
        if (!bz_has_word(harmless, key))
            brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                              "its config has the model argument '%.60s', which the built-in model "
                              "lacks; export it to ONNX instead",
                              key);
    }
}
