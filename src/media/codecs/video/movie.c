// Writing videos, through FFmpeg.
#include "media/codecs/video/module.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/imgutils.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>

enum { TICKS_PER_SECOND = 90000 };

struct bz_movie {
    bz_new_file file;
    AVFormatContext *container;
    AVCodecContext *encoder;
    AVFrame *rgb, *yuv;
    AVPacket *packet;
    struct SwsContext *converter;
    int64_t next_tick, frame_ticks;
};

static brazen_status check(int result, brazen_error *err) {
    return bz_check_ffmpeg(result, BRAZEN_SYSTEM_ERROR, "cannot write the video", err);
}

static brazen_status open_encoder(bz_movie *movie, const bz_video_info *info, brazen_error *err) {
    const AVCodec *codec = avcodec_find_encoder_by_name("libx264");
    if (!codec)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "this FFmpeg lacks libx264, which writes videos");
    AVCodecContext *encoder = movie->encoder = avcodec_alloc_context3(codec);
    if (!encoder) return bz_out_of_memory(err);
    encoder->width = info->width;
    encoder->height = info->height;
    // Every player takes 4:2:0, but it cannot have an odd side.
    encoder->pix_fmt = (info->width | info->height) & 1 ? AV_PIX_FMT_YUV444P : AV_PIX_FMT_YUV420P;
    encoder->colorspace = AVCOL_SPC_SMPTE170M; // what swscale makes
    encoder->color_range = AVCOL_RANGE_MPEG;
    encoder->time_base = (AVRational){1, TICKS_PER_SECOND};
    encoder->framerate = av_d2q(info->frames_per_second, 100000);
    encoder->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    encoder->thread_count = 0;
    movie->frame_ticks = llround(TICKS_PER_SECOND / info->frames_per_second);
    BZ_TRY(check(av_opt_set(encoder->priv_data, "preset", "veryfast", 0), err));
    BZ_TRY(check(av_opt_set(encoder->priv_data, "crf", "18", 0), err));
    return check(avcodec_open2(encoder, codec, NULL), err);
}

static brazen_status open_container(bz_movie *movie, brazen_error *err) {
    char url[sizeof movie->file.temporary + 8];
    snprintf(url, sizeof url, "file:%s", movie->file.temporary);
    BZ_TRY(check(avformat_alloc_output_context2(&movie->container, NULL, "mp4", url), err));
    AVStream *stream = avformat_new_stream(movie->container, NULL);
    if (!stream) return bz_out_of_memory(err);
    stream->time_base = movie->encoder->time_base;
    BZ_TRY(check(avcodec_parameters_from_context(stream->codecpar, movie->encoder), err));
    BZ_TRY(check(avio_open(&movie->container->pb, url, AVIO_FLAG_WRITE), err));
    return check(avformat_write_header(movie->container, NULL), err);
}

static AVFrame *new_frame(const bz_video_info *info, enum AVPixelFormat format) {
    AVFrame *frame = av_frame_alloc();
    if (!frame) return NULL;
    frame->width = info->width;
    frame->height = info->height;
    frame->format = format;
    if (av_frame_get_buffer(frame, 64) < 0) av_frame_free(&frame);
    return frame;
}

brazen_status bz_create_movie(const char *path, const bz_video_info *info, bz_movie **out,
                              brazen_error *err) {
    bz_movie *movie = *out = calloc(1, sizeof *movie);
    if (!movie) return bz_out_of_memory(err);
    BZ_TRY(bz_create_file(path, &movie->file, err));
    BZ_TRY(open_encoder(movie, info, err));
    BZ_TRY(open_container(movie, err));
    const enum AVPixelFormat format = movie->encoder->pix_fmt;
    movie->packet = av_packet_alloc();
    movie->rgb = new_frame(info, AV_PIX_FMT_RGB24); // swscale reads past the ends of rows
    movie->yuv = new_frame(info, format);
    movie->converter = sws_getContext(info->width, info->height, AV_PIX_FMT_RGB24, info->width,
                                      info->height, format, SWS_BICUBIC, NULL, NULL, NULL);
    return movie->packet && movie->rgb && movie->yuv && movie->converter ? BRAZEN_OK
                                                                         : bz_out_of_memory(err);
}

// A NULL frame drains the encoder.
static brazen_status encode(bz_movie *movie, const AVFrame *frame, brazen_error *err) {
    int result = avcodec_send_frame(movie->encoder, frame);
    while (result >= 0 && (result = avcodec_receive_packet(movie->encoder, movie->packet)) >= 0) {
        movie->packet->duration = movie->frame_ticks; // only the last frame's is used
        av_packet_rescale_ts(movie->packet, movie->encoder->time_base,
                             movie->container->streams[0]->time_base);
        result = av_interleaved_write_frame(movie->container, movie->packet);
    }
    return result == AVERROR(EAGAIN) || result == AVERROR_EOF ? BRAZEN_OK : check(result, err);
}

brazen_status bz_add_movie_frame(bz_movie *movie, const uint8_t *rgb, double seconds,
                                 brazen_error *err) {
    AVFrame *from = movie->rgb, *to = movie->yuv;
    av_image_copy_plane(from->data[0], from->linesize[0], rgb, 3 * from->width, 3 * from->width,
                        from->height);
    BZ_TRY(check(av_frame_make_writable(to), err));
    BZ_TRY(check(sws_scale(movie->converter, (const uint8_t *const *)from->data, from->linesize, 0,
                           from->height, to->data, to->linesize),
                 err));
    const int64_t tick = llround(seconds * TICKS_PER_SECOND);
    to->pts = FFMAX(tick, movie->next_tick);
    movie->next_tick = to->pts + 1;
    return encode(movie, to, err);
}

brazen_status bz_finish_movie(bz_movie *movie, brazen_error *err) {
    BZ_TRY(encode(movie, NULL, err));
    BZ_TRY(check(av_write_trailer(movie->container), err));
    BZ_TRY(check(avio_closep(&movie->container->pb), err));
    return bz_commit_file(&movie->file, err);
}

void bz_close_movie(bz_movie *movie) {
    if (!movie) return;
    sws_freeContext(movie->converter);
    av_packet_free(&movie->packet);
    av_frame_free(&movie->yuv);
    av_frame_free(&movie->rgb);
    avcodec_free_context(&movie->encoder);
    if (movie->container) avio_closep(&movie->container->pb);
    avformat_free_context(movie->container);
    bz_abandon_file(&movie->file);
    free(movie);
}
