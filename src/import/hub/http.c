#include "import/hub/http.h"

#include "base/number.h"
#include "base/words.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The hub counts requests in windows of five minutes.
enum {
    ATTEMPTS = 4,
    MAX_REDIRECTS = 10,
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_S = 301,
    TICK_MS = 50
};

#define HUB_HOSTS "huggingface.co hf.co"
#define HEADERS "location etag x-linked-etag x-linked-size content-length x-error-code ratelimit"
enum {
    LOCATION,
    ETAG,
    LINKED_ETAG,
    LINKED_SIZE,
    CONTENT_LENGTH,
    ERROR_CODE,
    RATE_LIMIT,
    HEADER_COUNT
};

typedef struct {
    const bz_request *request;
    brazen_error *err;
    CURL *curl;
    char message[CURL_ERROR_SIZE];
    char *headers[HEADER_COUNT]; // of the last reply; the hub's links to a file outlast a redirect
    FILE *file;                  // NULL when only headers are wanted
    int64_t done, size, limit;
    int write_error; // an errno
} transfer;

// ---- Replies ----

static const char *header(const transfer *t, int which) {
    return t->headers[which] ? t->headers[which] : "";
}

static void forget_headers(transfer *t, bool keep_links) {
    for (int i = 0; i < HEADER_COUNT; i++) {
        if (keep_links && (i == LINKED_ETAG || i == LINKED_SIZE)) continue;
        free(t->headers[i]);
        t->headers[i] = NULL;
    }
}

static size_t receive_header(char *line, size_t one, size_t count, void *user) {
    (void)one;
    transfer *t = user;
    char name[32] = "";
    const char *value = memchr(line, ':', count), *stop = line + count;
    if (!value || (size_t)(value - line) >= sizeof name) return count;
    for (int i = 0; line + i < value; i++) name[i] = (char)tolower((unsigned char)line[i]);
    const int which = bz_word_index(HEADERS, name);
    if (which < 0) return count;
    value++;
    while (value < stop && isspace((unsigned char)*value)) value++;
    while (value < stop && isspace((unsigned char)stop[-1])) stop--;
    free(t->headers[which]);
    t->headers[which] = strndup(value, (size_t)(stop - value));
    return t->headers[which] ? count : 0;
}

static long reply_code(const transfer *t) {
    long code = 0;
    curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static bool is_redirect(const transfer *t) { return reply_code(t) / 100 == 3; }

static size_t receive(char *data, size_t one, size_t count, void *user) {
    transfer *t = user;
    if (is_redirect(t)) return count;
    if ((int64_t)count > t->limit - t->done) return 0;
    if (fwrite(data, one, count, t->file) != count || fflush(t->file) != 0) {
        t->write_error = errno;
        return 0;
    }
    t->done += (int64_t)count;
    return count;
}

static brazen_status report(const transfer *t) {
    return bz_progress(t->request->reporter, t->request->stage, t->done, bz_max(t->size, 0),
                       t->err);
}

static int on_progress(void *user, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d) {
    (void)a, (void)b, (void)c, (void)d;
    return report(user) != BRAZEN_OK;
}

// NULL leaves it to libcurl.
static const char *certificates_file(void) {
    const char *named = getenv("SSL_CERT_FILE");
    if (named && *named) return named;
#ifdef BZ_BUNDLES_CURL // which knows only the machine that it was built on
    static const char *const usual[] = {"/etc/pki/tls/certs/ca-bundle.crt", // Red Hat's
                                        "/etc/ssl/ca-bundle.pem"};          // SUSE's
    for (int i = 0; i < BZ_COUNT(usual); i++)
        if (access(usual[i], R_OK) == 0) return usual[i];
    return "/etc/ssl/certs/ca-certificates.crt";
#else
    return NULL;
#endif
}

static brazen_status begin(transfer *t) {
    const bz_request *request = t->request;
    CURL *curl = t->curl = curl_easy_init();
    if (!curl) return bz_out_of_memory(t->err);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "brazen/" BRAZEN_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, t->message);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)request->timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)request->timeout_seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, t);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
    const char *certificates = certificates_file();
    if (certificates) curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, receive_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, t);
    if (!t->file) curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    if (request->form) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->form);
    return BRAZEN_OK;
}

static void end(transfer *t) {
    curl_easy_cleanup(t->curl);
    forget_headers(t, false);
}

// ---- Redirects ----
// They are followed here, since libcurl before 7.83 sent a token on to any port of the same host.

typedef struct {
    char scheme[8], host[256], port[8];
} origin;

static void read_part(CURLU *url, CURLUPart part, char *out, size_t size) {
    char *text = NULL;
    curl_url_get(url, part, &text, CURLU_DEFAULT_PORT);
    for (size_t i = 0; text && text[i] && i + 1 < size; i++)
        out[i] = (char)tolower((unsigned char)text[i]);
    curl_free(text);
}

// Moves `url` to `location`, which may be relative to it.
static CURLcode move_to(transfer *t, CURLU *url, const char *location, origin *place) {
    const bool was_secure = strcmp(place->scheme, "https") == 0;
    *place = (origin){0};
    if (curl_url_set(url, CURLUPART_URL, location, CURLU_URLENCODE | CURLU_ALLOW_SPACE) !=
        CURLUE_OK)
        return CURLE_URL_MALFORMAT;
    read_part(url, CURLUPART_SCHEME, place->scheme, sizeof place->scheme);
    read_part(url, CURLUPART_HOST, place->host, sizeof place->host);
    read_part(url, CURLUPART_PORT, place->port, sizeof place->port);
    if (bz_has_word(was_secure ? "https" : "http https", place->scheme)) return CURLE_OK;
    snprintf(t->message, sizeof t->message, "it leads to the scheme '%s', expected https",
             place->scheme);
    return CURLE_UNSUPPORTED_PROTOCOL;
}

static bool may_have_token(const origin *first, const origin *place) {
    const bool is_upgrade = strcmp(first->port, "80") == 0 && strcmp(place->port, "443") == 0;
    return strcmp(first->host, place->host) == 0 &&
           (strcmp(first->port, place->port) == 0 || is_upgrade);
}

// The headers that describe a file are the hub's own, and not those of the storage that it links
// to.
static bool describes_file(const transfer *t, const origin *first, const origin *place) {
    return !(t->headers[LINKED_ETAG] && t->headers[LINKED_SIZE]) &&
           (strcmp(first->host, place->host) == 0 || bz_has_word(HUB_HOSTS, place->host));
}

static CURLcode ask(transfer *t, CURLU *url, const char *token) {
    char *text = NULL;
    if (curl_url_get(url, CURLUPART_URL, &text, 0) != CURLUE_OK) return CURLE_OUT_OF_MEMORY;
    CURLcode result = curl_easy_setopt(t->curl, CURLOPT_URL, text);
    curl_free(text);
    curl_easy_setopt(t->curl, CURLOPT_HTTPAUTH, token ? CURLAUTH_BEARER : CURLAUTH_BASIC);
    curl_easy_setopt(t->curl, CURLOPT_XOAUTH2_BEARER, token);
    curl_easy_setopt(t->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)t->done);
    forget_headers(t, true);
    if (result == CURLE_OK) result = curl_easy_perform(t->curl);
    return result == CURLE_RANGE_ERROR && is_redirect(t) ? CURLE_OK
                                                         : result; // its body is no range
}

static CURLcode follow(transfer *t, CURLU *url) {
    origin place = {0};
    CURLcode result = move_to(t, url, t->request->url, &place);
    const origin first = place;
    forget_headers(t, false);
    for (int hop = 0; result == CURLE_OK; hop++) {
        result = ask(t, url, may_have_token(&first, &place) ? t->request->token : NULL);
        if (result != CURLE_OK || !is_redirect(t)) break;
        if (!t->headers[LOCATION] || t->request->form) return CURLE_HTTP_RETURNED_ERROR;
        if (hop == MAX_REDIRECTS) return CURLE_TOO_MANY_REDIRECTS;
        result = move_to(t, url, header(t, LOCATION), &place);
        if (!t->file && !describes_file(t, &first, &place)) break;
    }
    return result;
}

// ---- Trying again ----

static brazen_status explain_reply(const transfer *t) {
    const long code = reply_code(t);
    const char *kind = header(t, ERROR_CODE);
    const char *cure = t->request->token ? "check that the token in HF_TOKEN may read it"
                                         : "set HF_TOKEN to a token that may read it, with "
                                           "HF_HUB_DISABLE_IMPLICIT_TOKEN unset";
    if (strcmp(kind, "GatedRepo") == 0)
        return bz_fail(t->err, BRAZEN_BAD_FILE,
                       "it is gated (HTTP %ld): accept its terms on its page, and %s", code, cure);
    if (code == 401 || code == 403)
        return bz_fail(t->err, BRAZEN_BAD_FILE,
                       "the hub refuses it (HTTP %ld): check its name, and if it is private, %s",
                       code, cure);
    if (code == 404)
        return bz_fail(t->err, BRAZEN_BAD_FILE, "the hub has no such %s (HTTP 404)",
                       strcmp(kind, "RevisionNotFound") == 0 ? "revision" : "model or file");
    return bz_fail(t->err, BRAZEN_SYSTEM_ERROR, "the hub %s (HTTP %ld); try again later",
                   code == 429 ? "has had too many requests" : "failed", code);
}

static brazen_status explain(const transfer *t, CURLcode result) {
    if (result == CURLE_ABORTED_BY_CALLBACK) return BRAZEN_CANCELLED;
    if (result == CURLE_HTTP_RETURNED_ERROR) return explain_reply(t);
    if (result == CURLE_WRITE_ERROR)
        return bz_fail(t->err, BRAZEN_SYSTEM_ERROR, "cannot store the download: %s",
                       t->write_error ? strerror(t->write_error) : "it is larger than announced");
    return bz_fail(t->err, BRAZEN_SYSTEM_ERROR, "%s: %s",
                   t->done ? "the download broke off, and will resume when you try again"
                           : "cannot reach the hub",
                   *t->message ? t->message : curl_easy_strerror(result));
}

static bool may_pass(const transfer *t, CURLcode result) {
    const long code = reply_code(t);
    if (result == CURLE_HTTP_RETURNED_ERROR) return code == 408 || code == 429 || code >= 500;
    return result == CURLE_PARTIAL_FILE || result == CURLE_RECV_ERROR ||
           result == CURLE_SEND_ERROR || result == CURLE_GOT_NOTHING ||
           result == CURLE_HTTP2_STREAM || result == CURLE_OPERATION_TIMEDOUT;
}

// The hub says `RateLimit: "api";r=0;t=8` when no request remains for 8 more seconds.
static int64_t seconds_asked(const transfer *t) {
    const char *limit = header(t, RATE_LIMIT);
    const char *remaining = strstr(limit, "r="), *reset = strstr(limit, "t=");
    if (reply_code(t) == 429 && remaining && reset && strtoll(remaining + 2, NULL, 10) == 0)
        return bz_min(strtoll(reset + 2, NULL, 10), LONGEST_PAUSE_S - 1) + 1;
    curl_off_t asked = 0;
    curl_easy_getinfo(t->curl, CURLINFO_RETRY_AFTER, &asked);
    return bz_min(asked, LONGEST_PAUSE_S);
}

static brazen_status pause_before(const transfer *t, int attempt) {
    const int64_t asked = bz_max(seconds_asked(t), 0);
    if (asked) bz_note(t->request->reporter, "the hub asks for a wait of %d s", (int)asked);
    int64_t left = bz_max(asked * 1000, FIRST_PAUSE_MS << (attempt - 1));
    for (; left > 0; left -= TICK_MS) {
        BZ_TRY(report(t));
        usleep(TICK_MS * 1000);
    }
    return BRAZEN_OK;
}

static CURLcode perform_once(transfer *t) {
    CURLU *url = curl_url();
    const CURLcode result = url ? follow(t, url) : CURLE_OUT_OF_MEMORY;
    curl_url_cleanup(url);
    if (result == CURLE_RANGE_ERROR && t->done && ftruncate(fileno(t->file), 0) == 0) {
        rewind(t->file); // this server cannot resume
        t->done = 0;
        return perform_once(t);
    }
    return result == CURLE_OK && t->done < t->size ? CURLE_PARTIAL_FILE : result;
}

// An attempt that gets further than any before it does not count.
static brazen_status perform(transfer *t) {
    int64_t furthest = t->done;
    for (int attempt = 1;; attempt++) {
        const CURLcode result = perform_once(t);
        if (result == CURLE_OK) return BRAZEN_OK;
        if (t->done > furthest) attempt = 1, furthest = t->done;
        if (attempt == ATTEMPTS || t->request->once || !may_pass(t, result))
            return explain(t, result);
        BZ_TRY(pause_before(t, attempt));
    }
}

static brazen_status describe(transfer *t, bz_remote_file *out) {
    BZ_TRY(begin(t));
    BZ_TRY(perform(t));
    const char *size = header(t, LINKED_SIZE);
    if (!*size && reply_code(t) == 200) size = header(t, CONTENT_LENGTH);
    out->size = isdigit((unsigned char)*size) ? strtoll(size, NULL, 10) : -1;
    const char *etag = header(t, *header(t, LINKED_ETAG) ? LINKED_ETAG : ETAG);
    if (strncmp(etag, "W/", 2) == 0) etag += 2;
    char rest[3] = "";
    if (sscanf(etag + (*etag == '"'), "%128[0-9a-zA-Z-]%2s", out->etag, rest) < 1 ||
        (*rest && strcmp(rest, "\"") != 0))
        return bz_fail(t->err, BRAZEN_SYSTEM_ERROR,
                       "the reply has no proper ETag, so it is not a hub's; check HF_ENDPOINT");
    return BRAZEN_OK;
}

brazen_status bz_http_describe(const bz_request *request, bz_remote_file *out, brazen_error *err) {
    transfer t = {request, err};
    const brazen_status status = describe(&t, out);
    end(&t);
    return status;
}

brazen_status bz_http_download(const bz_request *request, FILE *file, int64_t size, int64_t limit,
                               brazen_error *err) {
    fseeko(file, 0, SEEK_END);
    transfer t = {request, err, .file = file, .done = ftello(file), .size = size, .limit = limit};
    if (size >= 0 && t.done >= size) return BRAZEN_OK;
    brazen_status status = begin(&t);
    if (status == BRAZEN_OK) status = perform(&t);
    end(&t);
    return status;
}
