// Stands in for http.c where Brazen is built without libcurl. Models in the hub's cache still open.
#include "import/hub/http.h"

static brazen_status refuse(brazen_error *err) {
    return bz_fail(err, BRAZEN_SYSTEM_ERROR,
                   "this Brazen was built without downloads (BRAZEN_HUB=OFF): fetch the model with "
                   "another client, or give its folder");
}

brazen_status bz_http_describe(const bz_request *request, bz_remote_file *out, brazen_error *err) {
    (void)request, (void)out;
    return refuse(err);
}

brazen_status bz_http_download(const bz_request *request, FILE *file, int64_t size, int64_t limit,
                               brazen_error *err) {
    (void)request, (void)file, (void)size, (void)limit;
    return refuse(err);
}
