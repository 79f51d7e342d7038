// libbrazen-video.so.
#include "media/codecs/video/module.h"

#include <libavdevice/avdevice.h>

static brazen_status start(brazen_error *err) {
    av_log_set_level(AV_LOG_QUIET);
    avdevice_register_all();
    return bz_check_ffmpeg(avformat_network_init(), BRAZEN_SYSTEM_ERROR, "cannot start FFmpeg",
                           err);
}

BRAZEN_API const bz_video_codecs brazen_video_codecs = {
    .module = {BRAZEN_VERSION, start},
    .open = bz_open_video,
    .count_frames = bz_count_video_frames,
    .next_frame = bz_next_video_frame,
    .pixels = bz_video_pixels,
    .close = bz_close_video,
    .map_colours = bz_tone_map_photo,
    .create_movie = bz_create_movie,
    .add_frame = bz_add_movie_frame,
    .finish_movie = bz_finish_movie,
    .close_movie = bz_close_movie,
    .encode_exr = bz_encode_exr,
};
