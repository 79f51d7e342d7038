// The video module from the inside. bz_video_codecs describes the functions that it exports.
#pragma once

#include "media/codecs.h"

#include <libavfilter/avfilter.h>
#include <libavformat/avformat.h>

brazen_status bz_open_video(bz_source source, bz_video **out, bz_video_info *info,
                            brazen_error *err);
brazen_status bz_count_video_frames(bz_video *video, int64_t *count, brazen_error *err);
brazen_status bz_next_video_frame(bz_video *video, bz_video_frame *out, brazen_error *err);
brazen_status bz_video_pixels(bz_video *video, uint8_t *rgb, brazen_error *err);
void bz_close_video(bz_video *video);

brazen_status bz_create_movie(const char *path, const bz_video_info *info, bz_movie **out,
                              brazen_error *err);
brazen_status bz_add_movie_frame(bz_movie *movie, const uint8_t *rgb, double seconds,
                                 brazen_error *err);
brazen_status bz_finish_movie(bz_movie *movie, brazen_error *err);
void bz_close_movie(bz_movie *movie);

brazen_status bz_encode_exr(const brazen_tensor *image, bz_arena *arena, bz_bytes *out,
                            brazen_error *err);

// BRAZEN_OK unless FFmpeg's `result` is negative. Otherwise `status`, with `what` and the reason.
brazen_status bz_check_ffmpeg(int result, brazen_status status, const char *what,
                              brazen_error *err);

// ---- Files, pipes, cameras and streams (container.c) ----

typedef struct {
    bz_source source;
    AVFormatContext *format;
    AVIOContext *pipe;
    int descriptor; // that `pipe` reads
} bz_container;

// `out` must not move while it is open. Close it whatever happens.
brazen_status bz_open_container(bz_source source, bz_container *out, brazen_error *err);
void bz_close_container(bz_container *container);

// ---- HDR and wide gamuts (tone_map.c) ----

// Zeroed, it is ready. It keeps its filters while the frames are alike.
typedef struct {
    AVFilterGraph *graph;
    AVFilterContext *source, *sink;
    char description[512];
    AVFrame *srgb; // the last result, in RGB24 or RGBA
} bz_tone_mapper;

bool bz_has_alpha(const AVFrame *frame);
brazen_status bz_tone_map(bz_tone_mapper *mapper, AVFrame *frame, brazen_error *err);
void bz_free_tone_mapper(bz_tone_mapper *mapper);
bz_colour_mapper bz_tone_map_photo;
