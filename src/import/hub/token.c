#include "import/hub/token.h"

#include "import/checkpoint/checkpoint.h"
#include "import/hub/environment.h"
#include "import/hub/http.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { RENEWAL_MARGIN_S = 24 * 3600 };

// The public id of the client that `hf auth login` logs in as, which a refresh token is bound to.
#define LOGIN_CLIENT_ID "26be6b09-91c5-47da-9861-d2d2bb7a7e36"

// A section of the INI file `stored_tokens`.
typedef struct {
    const char *file, *start, *end; // the file's text, and the section's lines after its title
    const char *token, *refresh_token;
    long long expires_at; // 0 for never
} login;

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

// The value on a line "key = value", or NULL for any other line.
static const char *value_on(bz_arena *arena, const char *line, const char *key) {
    if (strncmp(line, key, strlen(key)) != 0) return NULL;
    line += strlen(key) + strspn(line + strlen(key), " ");
    return *line == '=' ? bz_first_word(arena, line + 1) : NULL;
}

static login read_section(bz_arena *arena, const char *file, const char *start) {
    login found = {file, start, start};
    for (; *found.end && *found.end != '['; found.end = next_line(found.end)) {
        const char *expiry = value_on(arena, found.end, "expires_at");
        if (expiry) found.expires_at = strtoll(expiry, NULL, 10);
        if (!found.token) found.token = value_on(arena, found.end, "hf_token");
        if (!found.refresh_token) found.refresh_token = value_on(arena, found.end, "refresh_token");
    }
    return found;
}

// Whether `token` is that of a browser login which expires soon.
static bool is_due(bz_arena *arena, const char *store, const char *token, login *out) {
    const char *file = token ? bz_read_small_file(arena, store) : NULL;
    for (const char *title = file; title && *title; title = out->end) {
        *out = read_section(arena, file, next_line(title));
        if (out->token && strcmp(out->token, token) == 0)
            return out->refresh_token && out->expires_at &&
                   out->expires_at - RENEWAL_MARGIN_S <= time(NULL);
    }
    return false;
}

// Only its owner can read it, at every moment. `text` is NULL when memory has run out.
static brazen_status write_secret(bz_arena *arena, const char *path, const char *text,
                                  brazen_error *err) {
    char real[PATH_MAX];
    if (!realpath(path, real)) return bz_cannot_write(path, err);
    char *temporary = bz_format(arena, "%s.XXXXXX", real);
    if (!temporary || !text) return bz_out_of_memory(err);
    const int file = mkostemp(temporary, O_CLOEXEC);
    if (file < 0) return bz_cannot_write(path, err);
    const bool is_whole =
        write(file, text, strlen(text)) == (ssize_t)strlen(text) && fsync(file) == 0;
    const brazen_status status =
        is_whole && rename(temporary, real) == 0 ? BRAZEN_OK : bz_cannot_write(path, err);
    if (status != BRAZEN_OK) unlink(temporary);
    close(file);
    return status;
}

// The file's text with the section's three values replaced. NULL when out of memory.
static const char *with_renewal(bz_arena *arena, const login *old, const login *new) {
    const char *text =
        bz_format(arena, "%.*shf_token = %s\nrefresh_token = %s\n", (int)(old->start - old->file),
                  old->file, new->token, new->refresh_token);
    if (text && new->expires_at)
        text = bz_format(arena, "%sexpires_at = %lld\n", text, new->expires_at);
    for (const char *line = old->start; text && line < old->end; line = next_line(line))
        if (!value_on(arena, line, "hf_token") && !value_on(arena, line, "refresh_token") &&
            !value_on(arena, line, "expires_at"))
            text = bz_format(arena, "%s%.*s", text, (int)(next_line(line) - line), line);
    return text ? bz_format(arena, "%s%s", text, old->end) : NULL;
}

static const char *word_in(bz_arena *arena, const json_t *reply, const char *key) {
    const char *text = json_string_value(json_object_get(reply, key));
    return text ? bz_first_word(arena, text) : NULL;
}

static brazen_status ask_for_renewal(const bz_repository *r, const login *old, login *out,
                                     brazen_error *err) {
    bz_arena *arena = r->arena;
    const char *client = bz_hub_variable("HF_DEVICE_CODE_OAUTH_CLIENT_ID", NULL);
    client = bz_percent_encode(arena, client ? client : LOGIN_CLIENT_ID, false);
    const char *secret = bz_percent_encode(arena, old->refresh_token, false);
    if (!client || !secret) return bz_out_of_memory(err);
    const bz_request request = {
        .url = bz_format(arena, "%s/oauth/token", r->endpoint),
        .form = bz_format(arena, "grant_type=refresh_token&refresh_token=%s&client_id=%s", secret,
                          client),
        .stage = "renewing the login",
        .reporter = r->reporter,
        .timeout_seconds = bz_hub_timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        .once = true};
    if (!request.url || !request.form) return bz_out_of_memory(err);
    json_t *reply;
    BZ_TRY(bz_ask_for_json(&request, &reply, err));
    const json_int_t lifetime = json_integer_value(json_object_get(reply, "expires_in"));
    *out = (login){.token = word_in(arena, reply, "access_token"),
                   .refresh_token = word_in(arena, reply, "refresh_token"),
                   .expires_at = lifetime > 0 && lifetime < INT32_MAX ? time(NULL) + lifetime : 0};
    json_decref(reply);
    if (!out->refresh_token) out->refresh_token = old->refresh_token;
    return out->token ? BRAZEN_OK : bz_fail(err, BRAZEN_SYSTEM_ERROR, "the reply has no token");
}

// The hub may retire a refresh token once it is used, so this reads and writes under the Python
// client's lock, and asks nothing unless it can store the answer.
static brazen_status renew(const bz_repository *r, const char *path, const char *store,
                           brazen_error *err) {
    bz_arena *arena = r->arena;
    const char *lock_path = bz_format(arena, "%s.lock", store);
    if (!lock_path) return bz_out_of_memory(err);
    if (access(path, W_OK) != 0 || access(store, W_OK) != 0) return bz_cannot_write(store, err);
    int lock;
    BZ_TRY(bz_take_hub_lock(lock_path, r->reporter, &lock, err));
    brazen_status status = BRAZEN_OK;
    login old, new;
    if (is_due(arena, store, bz_read_word(arena, path), &old)) {
        status = ask_for_renewal(r, &old, &new, err);
        if (status == BRAZEN_OK)
            status = write_secret(arena, store, with_renewal(arena, &old, &new), err);
        if (status == BRAZEN_OK) status = write_secret(arena, path, new.token, err);
    }
    close(lock);
    return status;
}

const char *bz_find_token(const bz_repository *repository, const char *home) {
    bz_arena *arena = repository->arena;
    // As in huggingface_hub, a token in the environment is as implicit as a stored one.
    if (bz_hub_flag("HF_HUB_DISABLE_IMPLICIT_TOKEN", NULL)) return NULL;
    const char *given = bz_hub_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (given) return bz_first_word(arena, given);
    const char *path = bz_hub_path(arena, "HF_TOKEN_PATH", NULL, home, "token");
    const char *token = bz_read_word(arena, path);
    const char *store = token ? bz_sibling_path(arena, path, "stored_tokens") : NULL;
    login stored;
    if (!is_due(arena, store, token, &stored)) return token;
    brazen_error cause;
    if (renew(repository, path, store, &cause) == BRAZEN_OK) return bz_read_word(arena, path);
    if (stored.expires_at > time(NULL)) return token;
    bz_note(repository->reporter,
            "warning: the hub login has expired and is not used; run `hf auth login`. Renewing it "
            "failed: %s",
            cause.message);
    return NULL;
}
