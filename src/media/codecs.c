#include "media/codecs.h"

#include <dlfcn.h>
#include <string.h>

brazen_status bz_load_codecs(const bz_codecs **out, brazen_error *err) {
    static const bz_codecs *loaded;
    *out = loaded;
    if (loaded) return BRAZEN_OK;
    // The module lies beside libbrazen, in a build folder and once installed.
    Dl_info library = {.dli_fname = ""};
    dladdr(brazen_version(), &library);
    const char *slash = strrchr(library.dli_fname, '/');
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*slibbrazen-media.so",
             slash ? (int)(slash + 1 - library.dli_fname) : 0, library.dli_fname);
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
    *out = loaded = codecs;
    return BRAZEN_OK;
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
