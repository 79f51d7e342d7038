#include "media/codecs.h"
#include "base/lock.h"

#include <dlfcn.h>
#include <string.h>

const char *bz_library_path(void) {
    Dl_info library = {.dli_fname = ""};
    dladdr((void *)brazen_engine_open, &library); // any function that only the library has
    return library.dli_fname;
}

static brazen_status open_module(const bz_codecs **out, brazen_error *err) {
    // The module lies beside libbrazen, in a build folder and once installed.
    const char *library = bz_library_path(), *slash = strrchr(library, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*slibbrazen-media.so", slash ? (int)(slash + 1 - library) : 0,
             library);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const bz_codecs *codecs = module ? dlsym(module, "brazen_media_codecs") : NULL;
    if (!codecs)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                       "photos, pictures and videos need libbrazen-media.so with libvips and "
                       "FFmpeg (%s); .npy photos and results do not",
                       dlerror());
    if (strcmp(codecs->version, BRAZEN_VERSION) != 0)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "'%s' is from Brazen %s, expected %s", path,
                       codecs->version, BRAZEN_VERSION);
    BZ_TRY(codecs->start(err));
    *out = codecs;
    return BRAZEN_OK;
}

brazen_status bz_load_codecs(const bz_codecs **out, brazen_error *err) {
    static bz_lock lock;
    static const bz_codecs *loaded;
    bz_lock_for_work(&lock);
    const brazen_status status = loaded ? BRAZEN_OK : open_module(&loaded, err);
    *out = loaded;
    bz_unlock(&lock);
    return status;
}

brazen_status bz_write_image(const char *path, const brazen_tensor *image, brazen_error *err) {
    const bz_codecs *codecs = NULL;
    BZ_TRY(bz_load_codecs(&codecs, err));
    bz_arena arena = {0};
    bz_bytes file = {0};
    brazen_status status = image->dtype == BRAZEN_F32
                               ? codecs->encode_exr(image, &arena, &file, err)
                               : codecs->encode_photo(image, ".png", &arena, &file, err);
    if (status == BRAZEN_OK) status = bz_write_file(path, file.data, file.size, err);
    bz_arena_free(&arena);
    return status;
}
