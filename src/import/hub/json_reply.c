// A request whose reply is JSON, over either of http.c and no_http.c.
#include "import/hub/http.h"

enum { MAX_REPLY_BYTES = 1 << 25 };

brazen_status bz_ask_for_json(const bz_request *request, json_t **out, brazen_error *err) {
    *out = NULL;
    FILE *reply = tmpfile();
    if (!reply) return bz_fail(err, BRAZEN_SYSTEM_ERROR, "cannot make a temporary file: %m");
    const brazen_status status = bz_http_download(request, reply, -1, MAX_REPLY_BYTES, err);
    rewind(reply);
    if (status == BRAZEN_OK) *out = json_loadf(reply, 0, NULL);
    fclose(reply);
    return status;
}
