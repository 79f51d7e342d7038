// The list of families, and telling one by a name or a config.
#include "models/families.h"

#include "base/words.h"

#include <fnmatch.h>
#include <string.h>

const bz_family *const bz_families[] = {
    &bz_moge, &bz_depth_anything, &bz_timesformer, &bz_dinov2, &bz_resnet, &bz_vit,
    &bz_clip, &bz_siglip,         &bz_dinov3,      &bz_detr,   NULL,
};

const bz_family *bz_family_named(const char *name) {
    for (const bz_family *const *family = bz_families; *family; family++)
        if (bz_has_word((*family)->names, name)) return *family;
    return NULL;
}

bz_family_list bz_list_families(bool with_variants) {
    bz_family_list list = {""};
    for (const bz_family *const *family = bz_families; *family; family++) {
        const size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s%s", used ? ", " : "",
                 with_variants ? (*family)->names : (*family)->name);
    }
    return list;
}

static bool is_of_family(const bz_family *family, const char *type, bool is_timm) {
    if (!is_timm) return family->model_types && bz_has_word(family->model_types, type);
    return family->timm_architectures &&
           fnmatch(family->timm_architectures, type, FNM_EXTMATCH) == 0;
}

// Another class of the same type has another head, or code of its own.
static brazen_status check_class(const json_t *config, const bz_family *family, brazen_error *err) {
    const char *class =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    if (!class || fnmatch(family->classes, class, FNM_EXTMATCH) == 0) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "it is a %.60s, which the built-in %s does not cover. " BZ_OTHER_ROUTES, class,
                   family->name);
}

brazen_status bz_family_of_config(const json_t *config, const bz_family **out, brazen_error *err) {
    const char *timm = json_string_value(json_object_get(config, "architecture"));
    const char *type = timm ? timm : json_string_value(json_object_get(config, "model_type"));
    *out = NULL;
    if (!type) return BRAZEN_OK;
    for (const bz_family *const *family = bz_families; *family && !*out; family++)
        if (is_of_family(*family, type, timm)) *out = *family;
    if (*out) return timm ? BRAZEN_OK : check_class(config, *out, err);
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "its %s is '%.60s', which is none of the built-in models (%s). " BZ_OTHER_ROUTES,
                   timm ? "timm architecture" : "model_type", type, bz_list_families(false).text);
}
