// What a checkpoint's engine is cached under: the content of all the files that decide the model.
#include "import/checkpoint/checkpoint.h"
#include "models/locate.h"
#include "models/models.h"

#include <string.h>

static brazen_status hash_file(const char *path, bz_hash *key, bool *is_index, brazen_error *err) {
    bz_bytes file;
    BZ_TRY(bz_map_file(path, &file, err));
    *key = bz_hash_more(*key, file.data, file.size);
    if (is_index) *is_index = bz_is_shard_index(file);
    return bz_finish_reading(&file, BRAZEN_OK, err);
}

static brazen_status hash_files(const char *path, bz_arena *arena, bz_hash *key,
                                brazen_error *err) {
    const char *title = bz_model_title(arena, path); // it may decide the variant
    if (!title) return bz_out_of_memory(err);
    *key = bz_hash_bytes(title, strlen(title));
    static const char *const configs[] = {BZ_CONFIG_FILES};
    bool is_index;
    BZ_TRY(hash_file(path, key, &is_index, err));
    bz_file_names shards = {0};
    if (is_index) BZ_TRY(bz_shard_names(path, arena, &shards, err));
    for (int i = 0; i < shards.count + BZ_COUNT(configs); i++) {
        const char *name = i < shards.count ? shards.items[i] : configs[i - shards.count];
        const char *file = bz_sibling_path(arena, path, name);
        if (!file) return bz_out_of_memory(err);
        *key = bz_hash_more(*key, name, strlen(name));
        if (bz_exists(file)) BZ_TRY(hash_file(file, key, NULL, err));
    }
    return BRAZEN_OK;
}

brazen_status bz_checkpoint_model_key(const char *path, bz_hash *key, brazen_error *err) {
    bz_arena arena = {0};
    const brazen_status status = hash_files(path, &arena, key, err);
    bz_arena_free(&arena);
    return status;
}
