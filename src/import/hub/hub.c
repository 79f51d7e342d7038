#include "import/hub/hub.h"

#include "import/hub/http.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <jansson.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    COMMIT_DIGITS = 40,
    MAX_LISTING_BYTES = 1 << 25,
    USUAL_TIMEOUT_S = 10,
    LONGEST_TIMEOUT_S = 3600
};

#define SCHEME "hf://"
#define SPACES "spaces/"
#define HEX_DIGITS "0123456789abcdef"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static bool is_hex(const char *text, size_t digits) {
    return text && strlen(text) == digits && strspn(text, HEX_DIGITS) == digits;
}

// Whether it is relative, and has no part that is empty, "." or "..".
static bool stays_inside(const char *path) {
    for (;; path++) {
        const size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length) return false;
        path += length;
        if (!*path) return true;
    }
}

// ---- Ids ----

// The length of the [spaces/]OWNER/NAME that starts `model`, or 0.
static size_t id_length(const char *model) {
    const char *owner = after(model, SPACES), *name = owner + strspn(owner, NAME_CHARACTERS);
    if (name == owner || *owner == '.' || *name++ != '/') return 0;
    const char *end = name + strspn(name, NAME_CHARACTERS);
    return end > name && *name != '.' && strchr("/@", *end) ? (size_t)(end - model) : 0;
}

bool bz_is_hub_id(const char *model) {
    if (after(model, SCHEME) != model) return true;
    char id[256];
    const size_t length = id_length(model);
    if (!length || length >= sizeof id) return false;
    snprintf(id, sizeof id, "%.*s", (int)length, model);
    if (fnmatch("*.@(onnx|brz|engine|plan|trt|pt|pth|pyth|bin|ckpt|tar|safetensors|json|txt)", id,
                FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return false;
    *strchr(id, '/') = '\0';
    return access(id, F_OK) != 0;
}

static brazen_status parse_id(bz_repository *r, const char *model, brazen_error *err) {
    char *text = bz_strdup(r->arena, after(model, SCHEME));
    if (!text) return bz_out_of_memory(err);
    char *at = strrchr(text, '@');
    r->revision = at ? at + 1 : "main";
    if (at) *at = '\0';
    const size_t length = id_length(text);
    if (!length || !stays_inside(text) || !stays_inside(r->revision) || text[length] == '@')
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "a hub id is OWNER/NAME[/FILE][@REVISION]");
    r->file = text[length] ? text + length + 1 : NULL;
    text[length] = '\0';
    r->id = text;
    const char *owner = after(text, SPACES), *slash = strchr(owner, '/');
    r->folder_name = bz_format(r->arena, "%s--%.*s--%s", owner == text ? "models" : "spaces",
                               (int)(slash - owner), owner, slash + 1);
    return r->folder_name ? BRAZEN_OK : bz_out_of_memory(err);
}

// ---- The environment ----

// The first of two variables that is set and not empty. The second name may be NULL.
static const char *variable(const char *name, const char *older_name) {
    const char *value = getenv(name);
    return value && *value ? value : older_name ? variable(older_name, NULL) : NULL;
}

static const char *path_variable(bz_arena *arena, const char *name, const char *older_name,
                                 const char *parent, const char *otherwise) {
    const char *value = variable(name, older_name), *home = getenv("HOME");
    if (!value) return parent ? bz_format(arena, "%s/%s", parent, otherwise) : NULL;
    return home && after(value, "~/") != value ? bz_format(arena, "%s%s", home, value + 1) : value;
}

static int timeout_variable(const char *name) {
    const char *value = variable(name, NULL);
    const long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds <= 0                  ? USUAL_TIMEOUT_S
           : seconds > LONGEST_TIMEOUT_S ? LONGEST_TIMEOUT_S
                                         : (int)seconds;
}

static bool flag_variable(const char *name, const char *older_name) {
    const char *value = variable(name, older_name);
    return value && fnmatch("@(1|on|yes|true)", value, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool is_offline(void) { return flag_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"); }

// NULL for none. It ends at the first space or line break.
static const char *first_word(bz_arena *arena, const char *text) {
    text += strspn(text, " \t\r\n");
    return *text ? bz_copy(arena, text, strcspn(text, " \t\r\n")) : NULL;
}

static const char *read_word(bz_arena *arena, const char *path) {
    bz_bytes file;
    if (!path || bz_map_file(path, &file, NULL) != BRAZEN_OK) return NULL;
    const char *text = bz_copy(arena, file.data, file.size);
    bz_unmap_file(&file);
    return text ? first_word(arena, after(text, "\xEF\xBB\xBF")) : NULL;
}

// As in huggingface_hub, a token in the environment is as implicit as a stored one.
static const char *find_token(bz_arena *arena, const char *home) {
    if (flag_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", NULL)) return NULL;
    const char *token = variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    return token ? first_word(arena, token)
                 : read_word(arena, path_variable(arena, "HF_TOKEN_PATH", NULL, home, "token"));
}

static brazen_status read_environment(bz_repository *r, brazen_error *err) {
    bz_arena *arena = r->arena;
    const char *caches = path_variable(arena, "XDG_CACHE_HOME", NULL, getenv("HOME"), ".cache");
    const char *home = path_variable(arena, "HF_HOME", NULL, caches, "huggingface");
    r->cache = path_variable(arena, "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", home, "hub");
    if (!r->cache)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "there is no cache folder: set HF_HOME");
    r->token = find_token(arena, home);
    const char *endpoint = variable("HF_ENDPOINT", NULL);
    if (!endpoint) endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/') length--;
    r->endpoint = bz_copy(arena, endpoint, length);
    return r->endpoint ? BRAZEN_OK : bz_out_of_memory(err);
}

// ---- Listing ----

// Percent-encoded. NULL when out of memory.
static const char *escaped(bz_arena *arena, const char *text, bool keep_slashes) {
    char *result = BZ_NEW(arena, char, 3 * strlen(text) + 1);
    for (char *end = result; end && *text; text++)
        if (strchr(NAME_CHARACTERS, *text) || (keep_slashes && *text == '/')) *end++ = *text;
        else end += sprintf(end, "%%%02X", (unsigned char)*text);
    return result;
}

static const char *in_cache(const bz_repository *r, const char *kind, const char *name) {
    return bz_format(r->arena, "%s/%s/%s/%s", r->cache, r->folder_name, kind, name);
}

static brazen_status read_listing(bz_repository *r, const json_t *listing, brazen_error *err) {
    const char *commit = json_string_value(json_object_get(listing, "sha"));
    if (!is_hex(commit, COMMIT_DIGITS))
        return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                       "the reply from %s is not a hub's; check HF_ENDPOINT", r->endpoint);
    r->commit = bz_strdup(r->arena, commit);
    const json_t *files = json_object_get(listing, "siblings");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name =
            json_string_value(json_object_get(json_array_get(files, i), "rfilename"));
        if (!name || !stays_inside(name)) continue;
        const char **slot = BZ_PUSH(r->arena, &r->files);
        if (!slot || !(*slot = bz_strdup(r->arena, name))) return bz_out_of_memory(err);
    }
    return r->commit ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status ask_hub(bz_repository *r, bool once, brazen_error *err) {
    const char *revision = escaped(r->arena, r->revision, false);
    const char *kind = after(r->id, SPACES) == r->id ? "models/" : "";
    const bz_request request = {revision ? bz_format(r->arena, "%s/api/%s%s/revision/%s",
                                                     r->endpoint, kind, r->id, revision)
                                         : NULL,
                                r->token,
                                "asking the hub",
                                r->reporter,
                                timeout_variable("HF_HUB_ETAG_TIMEOUT"),
                                once};
    if (!request.url) return bz_out_of_memory(err);
    FILE *reply = tmpfile();
    if (!reply) return bz_fail(err, BRAZEN_SYSTEM_ERROR, "cannot make a temporary file: %m");
    brazen_status status = bz_http_download(&request, reply, -1, MAX_LISTING_BYTES, err);
    rewind(reply);
    json_t *listing = json_loadf(reply, 0, NULL);
    fclose(reply);
    if (status == BRAZEN_OK) status = read_listing(r, listing, err);
    json_decref(listing);
    return status;
}

static const char *cached_commit(const bz_repository *r) {
    const char *commit = is_hex(r->revision, COMMIT_DIGITS)
                             ? r->revision
                             : read_word(r->arena, in_cache(r, "refs", r->revision));
    const char *snapshot = is_hex(commit, COMMIT_DIGITS) ? in_cache(r, "snapshots", commit) : NULL;
    return snapshot && access(snapshot, F_OK) == 0 ? commit : NULL;
}

brazen_status bz_open_repository(const char *model, const brazen_reporter *reporter,
                                 bz_arena *arena, bz_repository *out, brazen_error *err) {
    *out = (bz_repository){.arena = arena, .reporter = reporter};
    BZ_TRY(parse_id(out, model, err));
    BZ_TRY(read_environment(out, err));
    const char *cached = cached_commit(out);
    brazen_error cause = {"it is not in the cache, and HF_HUB_OFFLINE forbids a download"};
    const brazen_status status = is_offline() ? BRAZEN_BAD_FILE : ask_hub(out, cached, &cause);
    out->online = status == BRAZEN_OK;
    if (!out->online) {
        if (!cached || status == BRAZEN_CANCELLED) return bz_fail(err, status, "%s", cause.message);
        if (!is_offline())
            bz_note(reporter, "using the cached copy of '%s': %s", out->id, cause.message);
        out->commit = cached;
    }
    out->snapshot = in_cache(out, "snapshots", out->commit);
    return out->snapshot ? BRAZEN_OK : bz_out_of_memory(err);
}

// ---- Fetching ----

static brazen_status make_parent(bz_arena *arena, const char *path, brazen_error *err) {
    const char *parent = path ? bz_copy(arena, path, (size_t)(strrchr(path, '/') - path)) : NULL;
    return parent ? bz_make_folders(parent, err) : bz_out_of_memory(err);
}

static brazen_status cannot_write(const char *path, brazen_error *err) {
    return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                   "cannot write '%s': %m; HF_HOME can name another cache", path);
}

// The ETag of a large file is its SHA-256.
static bool is_intact(const char *path, const bz_remote_file *remote) {
    bz_bytes file;
    if (bz_map_file(path, &file, NULL) != BRAZEN_OK) return false;
    bool intact = remote->size < 0 || file.size == (size_t)remote->size;
    if (intact && is_hex(remote->etag, 2 * (size_t)SHA256_DIGEST_LENGTH)) {
        unsigned char digest[SHA256_DIGEST_LENGTH];
        intact = SHA256(file.data, file.size, digest);
        for (int i = 0; intact && i < 2 * SHA256_DIGEST_LENGTH; i++)
            intact = remote->etag[i] == HEX_DIGITS[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
    }
    bz_unmap_file(&file);
    return intact;
}

static brazen_status download(const bz_request *request, const bz_remote_file *remote,
                              const char *partial, const char *blob, brazen_error *err) {
    const bool resumed = access(partial, F_OK) == 0;
    FILE *file = fopen(partial, "abe");
    if (!file) return cannot_write(partial, err);
    brazen_status status = bz_http_download(request, file, remote->size,
                                            remote->size < 0 ? INT64_MAX : remote->size, err);
    if (status == BRAZEN_OK && fsync(fileno(file)) != 0) status = cannot_write(partial, err);
    fclose(file);
    BZ_TRY(status);
    if (is_intact(partial, remote))
        return rename(partial, blob) == 0 ? BRAZEN_OK : cannot_write(blob, err);
    if (unlink(partial) != 0) return cannot_write(partial, err);
    if (resumed) return download(request, remote, partial, blob, err);
    return bz_fail(err, BRAZEN_SYSTEM_ERROR, "the download does not match its checksum; try again");
}

// The Python client deletes its lock file when it is done, so the one locked must still be there.
static brazen_status take_lock(const bz_repository *r, const char *path, int *out,
                               brazen_error *err) {
    for (;;) {
        *out = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
        if (*out < 0) return cannot_write(path, err);
        struct stat info;
        const bool busy = flock(*out, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!busy && fstat(*out, &info) == 0 && info.st_nlink) return BRAZEN_OK;
        close(*out);
        BZ_TRY(bz_progress(r->reporter, "waiting for another download", 0, 0, err));
        usleep(100000);
    }
}

static brazen_status fetch_blob(const bz_repository *r, const bz_request *request,
                                const bz_remote_file *remote, brazen_error *err) {
    const char *blob = in_cache(r, "blobs", remote->etag);
    const char *lock_path =
        bz_format(r->arena, "%s/.locks/%s/%s.lock", r->cache, r->folder_name, remote->etag);
    const char *partial = blob ? bz_format(r->arena, "%s.incomplete", blob) : NULL;
    BZ_TRY(make_parent(r->arena, partial, err));
    BZ_TRY(make_parent(r->arena, lock_path, err));
    int lock;
    BZ_TRY(take_lock(r, lock_path, &lock, err));
    const brazen_status status =
        access(blob, F_OK) == 0 ? BRAZEN_OK : download(request, remote, partial, blob, err);
    close(lock);
    return status;
}

static brazen_status link_blob(const bz_repository *r, const char *name, const char *etag,
                               const char *path, brazen_error *err) {
    const char *target = bz_format(r->arena, "../../blobs/%s", etag);
    for (const char *c = name; *c && target; c++)
        if (*c == '/') target = bz_format(r->arena, "../%s", target);
    if (!target) return bz_out_of_memory(err);
    BZ_TRY(make_parent(r->arena, path, err));
    return symlink(target, path) == 0 || errno == EEXIST ? BRAZEN_OK : cannot_write(path, err);
}

brazen_status bz_fetch_file(const bz_repository *repository, const char *name, brazen_error *err) {
    const bz_repository *r = repository;
    const char *path = bz_format(r->arena, "%s/%s", r->snapshot, name);
    const char *quoted = escaped(r->arena, name, true);
    if (!path || !quoted) return bz_out_of_memory(err);
    if (access(path, F_OK) == 0) return BRAZEN_OK;
    if (!r->online)
        return bz_fail(err, BRAZEN_BAD_FILE, "its cached copy lacks '%s'; fetch it once online",
                       name);
    bz_request request = {
        bz_format(r->arena, "%s/%s/resolve/%s/%s", r->endpoint, r->id, r->commit, quoted), r->token,
        bz_format(r->arena, "downloading %s", name), r->reporter,
        timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT")};
    if (!request.url || !request.stage) return bz_out_of_memory(err);
    bz_remote_file remote;
    brazen_status status = bz_http_describe(&request, &remote, err);
    if (status == BRAZEN_OK) status = fetch_blob(r, &request, &remote, err);
    if (status == BRAZEN_OK) status = link_blob(r, name, remote.etag, path, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "'%s'", name);
}

// A cache that cannot be written still serves.
void bz_remember_revision(const bz_repository *repository) {
    const bz_repository *r = repository;
    const char *path = in_cache(r, "refs", r->revision), *cached = cached_commit(r);
    if ((!cached || strcmp(cached, r->commit) != 0) &&
        make_parent(r->arena, path, NULL) == BRAZEN_OK)
        bz_write_file(path, r->commit, COMMIT_DIGITS, NULL);
}
