#include "media/codecs.h"

#include "base/lock.h"

#include <dlfcn.h>
#include <string.h>

typedef struct {
    const char *file, *symbol, *library, *needed_for;
    bz_lock lock;
    const bz_module *loaded;
} lazy_module;

const char *bz_library_path(void) {
    Dl_info library = {.dli_fname = ""};
    dladdr((void *)brazen_engine_open, &library); // any function that only the library has
    return library.dli_fname;
}

static brazen_status open_module(lazy_module *lazy, brazen_error *err) {
    // The module lies beside libbrazen, in a build folder and once installed.
    const char *library = bz_library_path(), *slash = strrchr(library, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - library) : 0, library,
             lazy->file);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const bz_module *module = handle ? dlsym(handle, lazy->symbol) : NULL;
    if (!module)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "%s need %s with %s (%s); .npy files do not",
                       lazy->needed_for, lazy->file, lazy->library, dlerror());
    if (strcmp(module->version, BRAZEN_VERSION) != 0)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "'%s' is from Brazen %s, expected %s", path,
                       module->version, BRAZEN_VERSION);
    BZ_TRY(module->start(err));
    lazy->loaded = module;
    return BRAZEN_OK;
}

static brazen_status load_once(lazy_module *lazy, brazen_error *err) {
    bz_lock_briefly(&lazy->lock); // a forked child could not finish starting a library
    const brazen_status status = lazy->loaded ? BRAZEN_OK : open_module(lazy, err);
    bz_unlock(&lazy->lock);
    return status;
}

brazen_status bz_load_photo_codecs(const bz_photo_codecs **out, brazen_error *err) {
    static lazy_module photos = {"libbrazen-media.so", "brazen_photo_codecs", "libvips",
                                 "photos and pictures"};
    BZ_TRY(load_once(&photos, err));
    *out = (const bz_photo_codecs *)photos.loaded;
    return BRAZEN_OK;
}

brazen_status bz_load_video_codecs(const bz_video_codecs **out, brazen_error *err) {
    static lazy_module videos = {"libbrazen-video.so", "brazen_video_codecs", "FFmpeg",
                                 "videos, BMP, APNG, HDR and OpenEXR"};
    BZ_TRY(load_once(&videos, err));
    *out = (const bz_video_codecs *)videos.loaded;
    return BRAZEN_OK;
}

static brazen_status encode(const brazen_tensor *image, const char *suffix, bz_arena *arena,
                            bz_bytes *out, brazen_error *err) {
    if (strcmp(suffix, ".exr") == 0) {
        const bz_video_codecs *videos = NULL;
        BZ_TRY(bz_load_video_codecs(&videos, err));
        return videos->encode_exr(image, arena, out, err);
    }
    const bz_photo_codecs *photos = NULL;
    BZ_TRY(bz_load_photo_codecs(&photos, err));
    return photos->encode(image, suffix, arena, out, err);
}

brazen_status bz_write_image(const char *path, const brazen_tensor *image, brazen_error *err) {
    bz_arena arena = {0};
    bz_bytes file = {0};
    brazen_status status = encode(image, strrchr(path, '.'), &arena, &file, err);
    if (status == BRAZEN_OK) status = bz_write_file(path, file.data, file.size, err);
    bz_arena_free(&arena);
    return status;
}
