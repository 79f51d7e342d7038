#include "media/codecs/module.h"

#include <errno.h>
#include <libavutil/error.h>
#include <libavutil/log.h>

brazen_status bz_check_ffmpeg(int result, brazen_status status, const char *what,
                              brazen_error *err) {
    if (result >= 0) return BRAZEN_OK;
    if (result == AVERROR(ENOMEM)) return bz_out_of_memory(err);
    return bz_fail(err, status, "%s (%s)", what, av_err2str(result));
}

static brazen_status start(brazen_error *err) {
    av_log_set_level(AV_LOG_QUIET);
    return bz_start_vips(err);
}

BRAZEN_API const bz_codecs brazen_media_codecs = {
    .version = BRAZEN_VERSION,
    .start = start,
    .is_photo = bz_is_photo,
    .decode_photo = bz_decode_photo,
    .encode_photo = bz_encode_photo,
    .encode_exr = bz_encode_exr,
    .open_video = bz_open_video,
    .count_frames = bz_count_video_frames,
    .next_frame = bz_next_video_frame,
    .frame_pixels = bz_video_pixels,
    .close_video = bz_close_video,
    .create_movie = bz_create_movie,
    .add_frame = bz_add_movie_frame,
    .finish_movie = bz_finish_movie,
    .close_movie = bz_close_movie,
};
