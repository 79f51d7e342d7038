// The media module's functions, which bz_codecs describes.
#pragma once

#include "media/codecs.h"

brazen_status bz_start_vips(brazen_error *err);
bool bz_is_photo(bz_bytes file);
brazen_status bz_decode_photo(bz_bytes file, bz_arena *arena, brazen_tensor *out,
                              brazen_error *err);
brazen_status bz_encode_photo(const brazen_tensor *image, const char *suffix, bz_arena *arena,
                              bz_bytes *out, brazen_error *err);
brazen_status bz_encode_exr(const brazen_tensor *image, bz_arena *arena, bz_bytes *out,
                            brazen_error *err);

brazen_status bz_open_video(const char *path, bz_video **out, bz_video_info *info,
                            brazen_error *err);
brazen_status bz_count_video_frames(bz_video *video, int64_t *count, brazen_error *err);
brazen_status bz_next_video_frame(bz_video *video, bool *found, double *seconds, brazen_error *err);
brazen_status bz_video_pixels(bz_video *video, uint8_t *rgb, brazen_error *err);
void bz_close_video(bz_video *video);

brazen_status bz_create_movie(const char *path, const bz_video_info *info, bz_movie **out,
                              brazen_error *err);
brazen_status bz_add_movie_frame(bz_movie *movie, const uint8_t *rgb, double seconds,
                                 brazen_error *err);
brazen_status bz_finish_movie(bz_movie *movie, brazen_error *err);
void bz_close_movie(bz_movie *movie);

// BRAZEN_OK unless FFmpeg's `result` is negative. Otherwise `status`, with `what` and the reason.
brazen_status bz_check_ffmpeg(int result, brazen_status status, const char *what,
                              brazen_error *err);
