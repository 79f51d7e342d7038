#include "media/codecs/video/module.h"

#include <errno.h>

brazen_status bz_check_ffmpeg(int result, brazen_status status, const char *what,
                              brazen_error *err) {
    if (result >= 0) return BRAZEN_OK;
    if (result == AVERROR(ENOMEM)) return bz_out_of_memory(err);
    if (result == AVERROR_EXIT) return bz_fail(err, BRAZEN_CANCELLED, "cancelled");
    return bz_fail(err, status, "%s (%s)", what, av_err2str(result));
}
