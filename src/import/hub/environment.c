#include "import/hub/environment.h"

#include "base/file.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_TIMEOUT_S = 10, LONGEST_TIMEOUT_S = 3600 };

const char *bz_hub_variable(const char *name, const char *older_name) {
    const char *value = getenv(name);
    return value && *value ? value : older_name ? bz_hub_variable(older_name, NULL) : NULL;
}

bool bz_hub_flag(const char *name, const char *older_name) {
    const char *value = bz_hub_variable(name, older_name);
    return value && fnmatch("@(1|on|yes|true)", value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

int bz_hub_timeout(const char *name) {
    const char *value = bz_hub_variable(name, NULL);
    const long seconds = value ? strtol(value, NULL, 10) : 0;
    if (seconds <= 0) return USUAL_TIMEOUT_S;
    return seconds > LONGEST_TIMEOUT_S ? LONGEST_TIMEOUT_S : (int)seconds;
}

const char *bz_hub_path(bz_arena *arena, const char *name, const char *older_name,
                        const char *parent, const char *otherwise) {
    const char *value = bz_hub_variable(name, older_name), *home = getenv("HOME");
    if (!value) return parent ? bz_format(arena, "%s/%s", parent, otherwise) : NULL;
    return home && strncmp(value, "~/", 2) == 0 ? bz_format(arena, "%s%s", home, value + 1) : value;
}

const char *bz_first_word(bz_arena *arena, const char *text) {
    text += strspn(text, " \t\r\n");
    return *text ? bz_copy(arena, text, strcspn(text, " \t\r\n")) : NULL;
}

char *bz_read_small_file(bz_arena *arena, const char *path) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    bz_bytes file;
    if (!path || bz_map_file(path, &file, NULL) != BRAZEN_OK) return NULL;
    char *text = bz_copy(arena, file.data, file.size);
    bz_unmap_file(&file);
    return text && strncmp(text, byte_order_mark, 3) == 0 ? text + 3 : text;
}

const char *bz_read_word(bz_arena *arena, const char *path) {
    const char *text = bz_read_small_file(arena, path);
    return text ? bz_first_word(arena, text) : NULL;
}

brazen_status bz_cannot_write(const char *path, brazen_error *err) {
    return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                   "cannot write '%s': %m; HF_HOME can name another cache", path);
}

brazen_status bz_take_hub_lock(const char *path, const brazen_reporter *reporter, int *out,
                               brazen_error *err) {
    BZ_TRY(bz_lock_file(path, "waiting for another download", reporter, out, err));
    return *out < 0 ? bz_cannot_write(path, err) : BRAZEN_OK;
}
