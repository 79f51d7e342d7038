#include "import/hub/http.h"

#include "base/number.h"

#include <ctype.h>
#include <curl/curl.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ATTEMPTS = 4, MAX_REDIRECTS = 10, FIRST_PAUSE_MS = 250, LONGEST_PAUSE_S = 60, TICK_MS = 50 };

typedef struct {
    const bz_request *request;
    brazen_error *err;
    CURL *curl;
    char message[CURL_ERROR_SIZE];
    FILE *file; // NULL when only headers are wanted
    int64_t done, size, limit;
    int write_error; // an errno
} transfer;

static size_t receive(char *data, size_t one, size_t count, void *user) {
    transfer *t = user;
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

static brazen_status begin(transfer *t) {
    const bz_request *request = t->request;
    CURL *curl = t->curl = curl_easy_init();
    if (!curl || curl_easy_setopt(curl, CURLOPT_URL, request->url) != CURLE_OK)
        return bz_out_of_memory(t->err);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    if (strncmp(request->url, "https:", 6) == 0)
        curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, "https");
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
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
    const char *certificates = getenv("SSL_CERT_FILE");
    if (certificates && *certificates) curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
    if (request->token) { // libcurl keeps it from any other host, port or scheme
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request->token);
    }
    return BRAZEN_OK;
}

static const char *header(const transfer *t, const char *name) {
    struct curl_header *found;
    return curl_easy_header(t->curl, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                     : "";
}

static long reply_code(const transfer *t) {
    long code = 0;
    curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static brazen_status explain_reply(const transfer *t) {
    const long code = reply_code(t);
    const char *kind = header(t, "X-Error-Code");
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

static brazen_status pause_before(const transfer *t, int attempt) {
    curl_off_t asked = 0;
    curl_easy_getinfo(t->curl, CURLINFO_RETRY_AFTER, &asked);
    int64_t left = bz_max(bz_min(asked, LONGEST_PAUSE_S) * 1000, FIRST_PAUSE_MS << (attempt - 1));
    for (; left > 0; left -= TICK_MS) {
        BZ_TRY(report(t));
        usleep(TICK_MS * 1000);
    }
    return BRAZEN_OK;
}

static CURLcode perform_once(transfer *t) {
    curl_easy_setopt(t->curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)t->done);
    const CURLcode result = curl_easy_perform(t->curl);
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

// The headers that matter are the hub's own, so only redirects within it are followed.
static brazen_status describe(transfer *t, bz_remote_file *out) {
    BZ_TRY(begin(t));
    curl_easy_setopt(t->curl, CURLOPT_NOBODY, 1L);
    BZ_TRY(perform(t));
    for (int hop = 0; hop < MAX_REDIRECTS; hop++) {
        const char *location = header(t, "Location"), *next = NULL;
        curl_easy_getinfo(t->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next || location[0] != '/' || location[1] == '/') break;
        curl_easy_setopt(t->curl, CURLOPT_URL, next);
        BZ_TRY(perform(t));
    }
    const char *size = header(t, "X-Linked-Size");
    if (!*size && reply_code(t) == 200) size = header(t, "Content-Length");
    out->size = isdigit((unsigned char)*size) ? strtoll(size, NULL, 10) : -1;
    const char *etag = header(t, *header(t, "X-Linked-Etag") ? "X-Linked-Etag" : "ETag");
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
    curl_easy_cleanup(t.curl);
    return status;
}

brazen_status bz_http_download(const bz_request *request, FILE *file, int64_t size, int64_t limit,
                               brazen_error *err) {
    fseeko(file, 0, SEEK_END);
    transfer t = {request, err, .file = file, .done = ftello(file), .size = size, .limit = limit};
    if (size >= 0 && t.done >= size) return BRAZEN_OK;
    brazen_status status = begin(&t);
    if (status == BRAZEN_OK) {
        curl_easy_setopt(t.curl, CURLOPT_FOLLOWLOCATION, 1L);
        status = perform(&t);
    }
    curl_easy_cleanup(t.curl);
    return status;
}
