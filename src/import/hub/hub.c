#include "import/hub/hub.h"

#include "import/hub/environment.h"
#include "import/hub/http.h"
#include "import/hub/token.h"

#include <dirent.h>
#include <errno.h>
#include <openssl/sha.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { COMMIT_DIGITS = 40 };

#define HEX_DIGITS "0123456789abcdef"
#define PARTIAL ".incomplete"

static bool is_hex(const char *text, size_t digits) {
    return text && strlen(text) == digits && strspn(text, HEX_DIGITS) == digits;
}

static bool is_offline(void) { return bz_hub_flag("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"); }

static brazen_status read_environment(bz_repository *r, brazen_error *err) {
    bz_arena *arena = r->arena;
    const char *caches = bz_hub_path(arena, "XDG_CACHE_HOME", NULL, getenv("HOME"), ".cache");
    const char *home = bz_hub_path(arena, "HF_HOME", NULL, caches, "huggingface");
    r->cache = bz_hub_path(arena, "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", home, "hub");
    if (!r->cache)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "there is no cache folder: set HF_HOME");
    const char *name = r->id.name, *slash = strchr(name, '/');
    r->folder_name =
        bz_format(arena, "%s--%.*s--%s", r->id.type, (int)(slash - name), name, slash + 1);
    const char *endpoint = bz_hub_variable("HF_ENDPOINT", NULL);
    if (!endpoint) endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/') length--;
    r->endpoint = bz_copy(arena, endpoint, length);
    if (!r->endpoint || !r->folder_name) return bz_out_of_memory(err);
    if (!is_offline()) r->token = bz_find_token(r, home);
    return BRAZEN_OK;
}

// ---- Listing ----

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
        if (!name || !bz_stays_inside(name)) continue;
        const char **slot = BZ_PUSH(r->arena, &r->files);
        if (!slot || !(*slot = bz_strdup(r->arena, name))) return bz_out_of_memory(err);
    }
    return r->commit ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status ask_hub(bz_repository *r, bool once, brazen_error *err) {
    const char *revision = bz_percent_encode(r->arena, r->id.revision, false);
    if (!revision) return bz_out_of_memory(err);
    const bz_request request = {.url = bz_format(r->arena, "%s/api/%s/%s/revision/%s", r->endpoint,
                                                 r->id.type, r->id.name, revision),
                                .token = r->token,
                                .stage = "asking the hub",
                                .reporter = r->reporter,
                                .timeout_seconds = bz_hub_timeout("HF_HUB_ETAG_TIMEOUT"),
                                .once = once};
    if (!request.url) return bz_out_of_memory(err);
    json_t *listing;
    BZ_TRY(bz_ask_for_json(&request, &listing, err));
    const brazen_status status = read_listing(r, listing, err);
    json_decref(listing);
    return status;
}

static const char *cached_commit(const bz_repository *r) {
    const char *commit = is_hex(r->id.revision, COMMIT_DIGITS)
                             ? r->id.revision
                             : bz_read_word(r->arena, in_cache(r, "refs", r->id.revision));
    const char *snapshot = is_hex(commit, COMMIT_DIGITS) ? in_cache(r, "snapshots", commit) : NULL;
    return snapshot && access(snapshot, F_OK) == 0 ? commit : NULL;
}

brazen_status bz_open_repository(const char *model, const brazen_reporter *reporter,
                                 bz_arena *arena, bz_repository *out, brazen_error *err) {
    *out = (bz_repository){.arena = arena, .reporter = reporter};
    BZ_TRY(bz_parse_hub_id(model, arena, &out->id, err));
    BZ_TRY(read_environment(out, err));
    const char *cached = cached_commit(out);
    brazen_error cause = {"it is not in the cache, and HF_HUB_OFFLINE forbids a download"};
    const brazen_status status = is_offline() ? BRAZEN_BAD_FILE : ask_hub(out, cached, &cause);
    out->online = status == BRAZEN_OK;
    if (!out->online) {
        if (!cached || status == BRAZEN_CANCELLED) return bz_fail(err, status, "%s", cause.message);
        if (!is_offline())
            bz_note(reporter, "using the cached copy of '%s': %s", out->id.name, cause.message);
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

// The ETag of a large file is its SHA-256.
static bool is_intact(const char *path, const bz_remote_file *remote) {
    bz_bytes file;
    if (bz_map_file(path, &file, NULL) != BRAZEN_OK) return false;
    bool intact = remote->size < 0 || file.size == (size_t)remote->size;
    if (intact && is_hex(remote->etag, 2 * (size_t)SHA256_DIGEST_LENGTH)) {
        unsigned char digest[SHA256_DIGEST_LENGTH];
        intact = SHA256(file.data, file.size, digest);
        for (size_t i = 0; intact && i < SHA256_DIGEST_LENGTH; i++)
            intact = remote->etag[2 * i] == HEX_DIGITS[digest[i] / 16] &&
                     remote->etag[2 * i + 1] == HEX_DIGITS[digest[i] % 16];
    }
    bz_unmap_file(&file);
    return intact;
}

static brazen_status download(const bz_request *request, const bz_remote_file *remote,
                              const char *partial, const char *blob, brazen_error *err) {
    const bool resumed = access(partial, F_OK) == 0;
    FILE *file = fopen(partial, "abe");
    if (!file) return bz_cannot_write(partial, err);
    brazen_status status = bz_http_download(request, file, remote->size,
                                            remote->size < 0 ? INT64_MAX : remote->size, err);
    if (status == BRAZEN_OK && fsync(fileno(file)) != 0) status = bz_cannot_write(partial, err);
    fclose(file);
    BZ_TRY(status);
    if (is_intact(partial, remote))
        return rename(partial, blob) == 0 ? BRAZEN_OK : bz_cannot_write(blob, err);
    if (unlink(partial) != 0) return bz_cannot_write(partial, err);
    if (resumed) return download(request, remote, partial, blob, err);
    return bz_fail(err, BRAZEN_SYSTEM_ERROR, "the download does not match its checksum; try again");
}

// Takes over the part that an earlier download left: under the shared name if it failed, or under
// its own if it was killed.
static void adopt_partial(const bz_repository *r, const char *shared, const char *stem,
                          const char *own) {
    if (rename(shared, own) == 0) return;
    const char *folder = in_cache(r, "blobs", "");
    DIR *blobs = folder ? opendir(folder) : NULL;
    if (!blobs) return;
    for (const struct dirent *entry; (entry = readdir(blobs));) {
        if (strncmp(entry->d_name, stem, strlen(stem)) != 0) continue;
        char *end;
        const long thread = strtol(entry->d_name + strlen(stem), &end, 10);
        const bool has_ended = thread > 0 && strcmp(end, PARTIAL) == 0 &&
                               kill((pid_t)thread, 0) != 0 && errno == ESRCH;
        const char *left = has_ended ? in_cache(r, "blobs", entry->d_name) : NULL;
        if (left && rename(left, own) == 0) break;
    }
    closedir(blobs);
}

// Locks do nothing on some cluster file systems, so each thread of each machine has its own file.
static brazen_status download_alone(const bz_repository *r, const bz_request *request,
                                    const bz_remote_file *remote, const char *blob,
                                    brazen_error *err) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    const char *machine = bz_percent_encode(r->arena, host, false);
    const char *stem = machine ? bz_format(r->arena, "%s.%.64s.", remote->etag, machine) : NULL;
    const char *name =
        stem ? bz_format(r->arena, "%s%ld" PARTIAL, stem, syscall(SYS_gettid)) : NULL;
    const char *own = name ? in_cache(r, "blobs", name) : NULL;
    const char *shared = bz_format(r->arena, "%s" PARTIAL, blob);
    if (!own || !shared) return bz_out_of_memory(err);
    adopt_partial(r, shared, stem, own);
    const brazen_status status = download(request, remote, own, blob, err);
    if (status != BRAZEN_OK) rename(own, shared);
    return status;
}

static brazen_status fetch_blob(const bz_repository *r, const bz_request *request,
                                const bz_remote_file *remote, brazen_error *err) {
    const char *blob = in_cache(r, "blobs", remote->etag);
    const char *lock_path =
        bz_format(r->arena, "%s/.locks/%s/%s.lock", r->cache, r->folder_name, remote->etag);
    BZ_TRY(make_parent(r->arena, blob, err));
    BZ_TRY(make_parent(r->arena, lock_path, err));
    int lock;
    BZ_TRY(bz_take_hub_lock(lock_path, r->reporter, &lock, err));
    const brazen_status status =
        access(blob, F_OK) == 0 ? BRAZEN_OK : download_alone(r, request, remote, blob, err);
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
    return symlink(target, path) == 0 || errno == EEXIST ? BRAZEN_OK : bz_cannot_write(path, err);
}

brazen_status bz_fetch_file(const bz_repository *repository, const char *name, brazen_error *err) {
    const bz_repository *r = repository;
    const char *path = bz_format(r->arena, "%s/%s", r->snapshot, name);
    const char *quoted = bz_percent_encode(r->arena, name, true);
    if (!path || !quoted) return bz_out_of_memory(err);
    if (access(path, F_OK) == 0) return BRAZEN_OK;
    if (!r->online)
        return bz_fail(err, BRAZEN_BAD_FILE, "its cached copy lacks '%s'; fetch it once online",
                       name);
    const bool is_model = strcmp(r->id.type, "models") == 0; // whose type the path leaves out
    const bz_request request = {.url = bz_format(r->arena, "%s%s%s/%s/resolve/%s/%s", r->endpoint,
                                                 is_model ? "" : "/", is_model ? "" : r->id.type,
                                                 r->id.name, r->commit, quoted),
                                .token = r->token,
                                .stage = bz_format(r->arena, "downloading %s", name),
                                .reporter = r->reporter,
                                .timeout_seconds = bz_hub_timeout("HF_HUB_DOWNLOAD_TIMEOUT")};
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
    const char *path = in_cache(r, "refs", r->id.revision), *cached = cached_commit(r);
    if ((!cached || strcmp(cached, r->commit) != 0) &&
        make_parent(r->arena, path, NULL) == BRAZEN_OK)
        bz_write_file(path, r->commit, COMMIT_DIGITS, NULL);
}
