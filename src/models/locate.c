#include "models/locate.h"

#include "import/checkpoint/checkpoint.h"
#include "import/hub/hub.h"
#include "import/onnx/onnx.h"
#include "models/families.h"
#include "models/models.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define ONNX_FOLDER "onnx/" // where Optimum puts a model's exports

static const char *const configs[] = {BZ_CONFIG_FILES};

// In order of preference.
static const char *const usual_names[] = {"model.safetensors", "model.safetensors.index.json",
                                          "pytorch_model.bin", "pytorch_model.bin.index.json",
                                          "model.pt",          "model.onnx",
                                          "onnx/model.onnx"};

bool bz_exists(const char *path) { return stat(path, &(struct stat){0}) == 0; }

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool bz_has_usual_name(const char *path) {
    for (int i = 0; i < BZ_COUNT(usual_names); i++)
        if (strcmp(last_part(path), usual_names[i]) == 0) return true;
    return false;
}

char *bz_model_title(bz_arena *arena, const char *path) {
    const char *here = bz_sibling_path(arena, path, ".");
    char folder[PATH_MAX];
    if (!here) return NULL;
    if (!bz_has_usual_name(path) || !realpath(here, folder))
        return bz_strdup(arena, last_part(path));
    // The hub's cache has models--OWNER--NAME/snapshots/COMMIT.
    char *snapshots = strstr(folder, "/snapshots/"), *name = strstr(folder, "/models--");
    if (!snapshots || !name || name > snapshots) return bz_strdup(arena, last_part(folder));
    *snapshots = '\0';
    for (char *dashes; (dashes = strstr(name, "--"));) name = dashes + 2;
    return bz_strdup(arena, name);
}

char *bz_config_place(bz_arena *arena, const char *path) {
    const char *here = bz_sibling_path(arena, path, ".");
    char folder[PATH_MAX];
    if (!here) return NULL;
    if (!realpath(here, folder) || strcmp(last_part(folder), "onnx") != 0)
        return bz_strdup(arena, path);
    for (int i = 0; i < BZ_COUNT(configs); i++) {
        char *config = bz_sibling_path(arena, path, configs[i]);
        if (!config || bz_exists(config)) return config;
    }
    return bz_strdup(arena, folder);
}

static bool looks_like_weights(const char *name) {
    static const char *const endings[] = {".safetensors", ".pth", ".pt",   ".pyth",
                                          ".bin",         ".tar", ".ckpt", ".onnx"};
    const char *ending = strrchr(name, '.');
    for (int i = 0; ending && *name != '.' && i < BZ_COUNT(endings); i++)
        if (strcasecmp(ending, endings[i]) == 0) return true;
    return false;
}

// Picks a model's weights among the names of its files.
static brazen_status choose_file(const char *model, bz_file_names names, const char **out,
                                 brazen_error *err) {
    for (int usual = 0; usual < BZ_COUNT(usual_names); usual++) {
        *out = usual_names[usual];
        for (int i = 0; i < names.count; i++)
            if (strcmp(names.items[i], *out) == 0) return BRAZEN_OK;
    }
    *out = NULL;
    for (int i = 0; i < names.count; i++) {
        if (!looks_like_weights(names.items[i])) continue;
        if (*out)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "'%s' has several files of weights, such as '%s' and '%s'; name one, as "
                           "in %s/%s",
                           model, *out, names.items[i], model, *out);
        *out = names.items[i];
    }
    if (*out) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE, "'%s' has no file of weights, such as %s", model,
                   usual_names[0]);
}

static brazen_status list_folder(const char *path, bz_arena *arena, bz_file_names *out,
                                 brazen_error *err) {
    DIR *folder = opendir(path);
    if (!folder) return bz_fail(err, BRAZEN_BAD_FILE, "cannot read the folder '%s': %m", path);
    bool whole = true;
    for (const struct dirent *entry; whole && (entry = readdir(folder));) {
        const char **slot = BZ_PUSH(arena, out);
        whole = slot && (*slot = bz_strdup(arena, entry->d_name));
    }
    closedir(folder);
    const char *exported = bz_format(arena, "%s/" ONNX_FOLDER "model.onnx", path);
    if (whole && exported && bz_exists(exported)) {
        const char **slot = BZ_PUSH(arena, out);
        if (slot) *slot = exported + strlen(path) + 1;
        whole = slot;
    }
    whole = whole && exported;
    return whole ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status set_path(char path[PATH_MAX], const char *folder, const char *name,
                              brazen_error *err) {
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, *folder ? "/" : "", name) < PATH_MAX)
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE, "the path '%.80s...' is too long", path);
}

static brazen_status locate_in_folder(const char *folder, bz_arena *arena, char path[PATH_MAX],
                                      brazen_error *err) {
    bz_file_names names = {0};
    const char *name;
    BZ_TRY(list_folder(folder, arena, &names, err));
    BZ_TRY(choose_file(folder, names, &name, err));
    return set_path(path, folder, name, err);
}

// ---- On the hub ----

// Whether `name` is a config of the weights in `chosen`: beside them, or beside their folder
// "onnx".
static bool is_config_of(const char *name, const char *chosen) {
    const size_t folder = (size_t)(last_part(chosen) - chosen);
    const bool is_export =
        folder == strlen(ONNX_FOLDER) && strncmp(chosen, ONNX_FOLDER, folder) == 0;
    for (int i = 0; i < BZ_COUNT(configs); i++)
        if ((strncmp(name, chosen, folder) == 0 && strcmp(name + folder, configs[i]) == 0) ||
            (is_export && strcmp(name, configs[i]) == 0))
            return true;
    return false;
}

static brazen_status fetch_configs(const bz_repository *repository, const char *chosen,
                                   brazen_error *err) {
    for (int i = 0; i < repository->files.count; i++) {
        const char *name = repository->files.items[i];
        if (is_config_of(name, chosen)) BZ_TRY(bz_fetch_file(repository, name, err));
    }
    return BRAZEN_OK;
}

typedef struct {
    const bz_repository *repository;
    const char *model;
    brazen_error *err;
} data_fetcher;

// The importer reports a file that the repository lacks.
static brazen_status fetch_data_file(void *user, bz_bytes location) {
    const data_fetcher *fetcher = user;
    const bz_repository *repository = fetcher->repository;
    const size_t folder = (size_t)(last_part(fetcher->model) - fetcher->model);
    for (int i = 0; i < repository->files.count; i++) {
        const char *name = repository->files.items[i];
        if (strlen(name) == folder + location.size && strncmp(name, fetcher->model, folder) == 0 &&
            memcmp(name + folder, location.data, location.size) == 0)
            return bz_fetch_file(repository, name, fetcher->err);
    }
    return BRAZEN_OK;
}

static brazen_status fetch_external_data(const bz_repository *repository, const char *chosen,
                                         const char *path, brazen_error *err) {
    bz_bytes file;
    BZ_TRY(bz_map_file(path, &file, err));
    const brazen_status status =
        bz_looks_like_onnx(file) ? bz_find_onnx_data_files(file, fetch_data_file,
                                                           &(data_fetcher){repository, chosen, err})
                                 : BRAZEN_OK;
    bz_unmap_file(&file);
    return status;
}

// Spares the download of weights that no family would take. A file that the id names is fetched
// anyway, since the user may want a part of it.
static brazen_status check_type(const bz_repository *repository, const char *chosen,
                                brazen_error *err) {
    const char *path = bz_format(repository->arena, "%s/" BZ_CONFIG_FILE, repository->snapshot);
    if (!path) return bz_out_of_memory(err);
    if (repository->id.file || strstr(chosen, ".onnx") || !bz_has_usual_name(chosen) ||
        !bz_exists(path))
        return BRAZEN_OK;
    json_t *config;
    const bz_family *family;
    BZ_TRY(bz_read_json(path, &config, err));
    const brazen_status status = bz_family_of_config(config, &family, err);
    json_decref(config);
    return status;
}

static brazen_status fetch_shards(const bz_repository *repository, const char *index,
                                  const char *path, brazen_error *err) {
    bz_file_names shards = {0};
    BZ_TRY(bz_shard_names(path, repository->arena, &shards, err));
    for (int i = 0; i < shards.count; i++) {
        const char *name = bz_sibling_path(repository->arena, index, shards.items[i]);
        BZ_TRY(name ? bz_fetch_file(repository, name, err) : bz_out_of_memory(err));
    }
    return BRAZEN_OK;
}

// The configs come first, so that a snapshot that has weights has them too.
static brazen_status fetch_model(const bz_repository *repository, const char *chosen,
                                 char path[PATH_MAX], brazen_error *err) {
    BZ_TRY(fetch_configs(repository, chosen, err));
    BZ_TRY(check_type(repository, chosen, err));
    BZ_TRY(bz_fetch_file(repository, chosen, err));
    BZ_TRY(set_path(path, repository->snapshot, chosen, err));
    if (strstr(chosen, ".index.json")) BZ_TRY(fetch_shards(repository, chosen, path, err));
    if (strstr(chosen, ".onnx")) BZ_TRY(fetch_external_data(repository, chosen, path, err));
    bz_remember_revision(repository);
    return BRAZEN_OK;
}

static brazen_status locate_on_hub(const char *model, const brazen_reporter *reporter,
                                   bz_arena *arena, char path[PATH_MAX], brazen_error *err) {
    bz_repository repository;
    brazen_status status = bz_open_repository(model, reporter, arena, &repository, err);
    if (status != BRAZEN_OK)
        return bz_prefix(err, status, "'%s' is no file here, and as a hub model", model);
    const char *chosen = repository.id.file;
    bz_file_names names = {repository.files.items, repository.files.count};
    if (!repository.online) BZ_TRY(list_folder(repository.snapshot, arena, &names, err));
    if (!chosen) BZ_TRY(choose_file(model, names, &chosen, err));
    status = fetch_model(&repository, chosen, path, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "'%s'", model);
}

brazen_status bz_locate_model(const char *model, const brazen_reporter *reporter,
                              char path[PATH_MAX], brazen_error *err) {
    struct stat info;
    const int fault = stat(model, &info) == 0 ? 0 : errno;
    if (fault && (fault != ENOENT || !bz_is_hub_id(model)))
        return bz_fail(err, BRAZEN_BAD_FILE, "cannot read '%s': %s", model, strerror(fault));
    if (!fault && !S_ISDIR(info.st_mode)) return set_path(path, "", model, err);
    bz_arena arena = {0};
    const brazen_status status = fault ? locate_on_hub(model, reporter, &arena, path, err)
                                       : locate_in_folder(model, &arena, path, err);
    bz_arena_free(&arena);
    return status;
}
