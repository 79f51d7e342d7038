// Reading videos, through FFmpeg.
#include "media/codecs/module.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libswscale/swscale.h>

// Only containers that hold their own frames: a playlist could name any file or address.
#define CONTAINERS "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,yuv4mpegpipe,h264,hevc,bmp_pipe"

struct bz_video {
    AVFormatContext *file;
    AVStream *stream;
    AVCodecContext *decoder;
    AVPacket *packet;
    AVFrame *incoming, *current, *rgb;
    struct SwsContext *converter;
    bool transposed, mirrored, upside_down; // the last two apply after the first
    double frame_seconds, seconds, start;
    double reached; // the latest time in any stream so far
    int64_t position;
};

static brazen_status check(int result, brazen_error *err) {
    return bz_check_ffmpeg(result, BRAZEN_BAD_FILE, "the video is damaged or cut short", err);
}

static brazen_status open_container(bz_video *video, const char *path, brazen_error *err) {
    char url[PATH_MAX + 8];
    snprintf(url, sizeof url, "file:%s", path); // or a colon in the path would name a protocol
    AVDictionary *options = NULL;
    int result = av_dict_set(&options, "format_whitelist", CONTAINERS, 0);
    if (result >= 0) result = av_dict_set(&options, "protocol_whitelist", "file", 0);
    if (result >= 0) result = avformat_open_input(&video->file, url, NULL, &options);
    av_dict_free(&options);
    if (result == AVERROR(ENOMEM)) return bz_out_of_memory(err);
    if (result < 0)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it is not a photo or a video of a known kind, or it is cut short");
    return check(avformat_find_stream_info(video->file, NULL), err);
}

static brazen_status open_decoder(bz_video *video, brazen_error *err) {
    const AVCodec *codec = NULL;
    const int index = av_find_best_stream(video->file, AVMEDIA_TYPE_VIDEO, -1, -1, &codec, 0);
    BZ_TRY(bz_check_ffmpeg(index, BRAZEN_BAD_FILE, "it has no video that can be decoded", err));
    video->stream = video->file->streams[index];
    video->decoder = avcodec_alloc_context3(codec);
    if (!video->decoder) return bz_out_of_memory(err);
    BZ_TRY(check(avcodec_parameters_to_context(video->decoder, video->stream->codecpar), err));
    video->decoder->thread_count = 0; // as many as there are cores
    video->decoder->max_pixels = BZ_MAX_PHOTO_PIXELS;
    return check(avcodec_open2(video->decoder, codec, NULL), err);
}

// Phones store frames as the sensor saw them, with a matrix that sends (x, y) to
// (m0 x + m3 y, m1 x + m4 y).
static void read_orientation(bz_video *video) {
    size_t size = 0;
    const int32_t *m =
        (const int32_t *)av_stream_get_side_data(video->stream, AV_PKT_DATA_DISPLAYMATRIX, &size);
    if (!m || size < 9 * sizeof *m) return;
    video->transposed = llabs(m[1]) > llabs(m[0]);
    video->mirrored = m[video->transposed ? 3 : 0] < 0;
    video->upside_down = m[video->transposed ? 1 : 4] < 0;
}

brazen_status bz_open_video(const char *path, bz_video **out, bz_video_info *info,
                            brazen_error *err) {
    bz_video *video = *out = calloc(1, sizeof *video);
    if (!video) return bz_out_of_memory(err);
    video->packet = av_packet_alloc();
    video->incoming = av_frame_alloc();
    video->current = av_frame_alloc();
    video->rgb = av_frame_alloc();
    if (!video->packet || !video->incoming || !video->current || !video->rgb)
        return bz_out_of_memory(err);
    BZ_TRY(open_container(video, path, err));
    BZ_TRY(open_decoder(video, err));
    read_orientation(video);

    AVFrame *rgb = video->rgb;
    rgb->width = video->stream->codecpar->width;
    rgb->height = video->stream->codecpar->height;
    rgb->format = AV_PIX_FMT_RGB24;
    BZ_TRY(check(av_frame_get_buffer(rgb, 64), err)); // this refuses a size of 0 or beyond reason
    double rate = av_q2d(video->stream->avg_frame_rate);
    if (!(rate > 0)) rate = av_q2d(av_guess_frame_rate(video->file, video->stream, NULL));
    if (!(rate > 0.01 && rate < 1e4)) rate = 30;
    video->frame_seconds = 1 / rate;
    const double ratio = av_q2d(av_guess_sample_aspect_ratio(video->file, video->stream, NULL));
    *info = (bz_video_info){.width = video->transposed ? rgb->height : rgb->width,
                            .height = video->transposed ? rgb->width : rgb->height,
                            .frames_per_second = rate,
                            .pixel_ratio = video->transposed && ratio > 0 ? 1 / ratio : ratio,
                            .length = video->stream->nb_frames};
    if (info->length <= 0 && video->file->duration > 0)
        info->length = llround((double)video->file->duration / AV_TIME_BASE * rate);
    return BRAZEN_OK;
}

// A Matroska file that is cut short just ends, and only the length in its header tells.
static bool has_ended_early(const bz_video *video) {
    const double slack = 0.5 + video->frame_seconds;
    return strstr(video->file->iformat->name, "matroska") &&
           video->file->duration_estimation_method == AVFMT_DURATION_FROM_STREAM &&
           video->reached + slack < (double)video->file->duration / AV_TIME_BASE;
}

static void note_time(bz_video *video, const AVPacket *packet) {
    const double tick = av_q2d(video->file->streams[packet->stream_index]->time_base);
    video->reached = fmax(video->reached, ((double)packet->pts + (double)packet->duration) * tick);
}

// The next packet of our stream, or AVERROR_EOF.
static int read_packet(bz_video *video) {
    int result = 0;
    do {
        av_packet_unref(video->packet);
        result = av_read_frame(video->file, video->packet);
        if (result >= 0) note_time(video, video->packet);
    } while (result >= 0 && video->packet->stream_index != video->stream->index);
    if (result == AVERROR_EOF && has_ended_early(video)) return AVERROR_INVALIDDATA;
    return result >= 0 && video->packet->flags & AV_PKT_FLAG_CORRUPT ? AVERROR_INVALIDDATA : result;
}

brazen_status bz_count_video_frames(bz_video *video, int64_t *count, brazen_error *err) {
    int result = 0;
    for (*count = 0; (result = read_packet(video)) >= 0;)
        *count += !(video->packet->flags & AV_PKT_FLAG_DISCARD); // trimmed away by an edit list
    return result == AVERROR_EOF ? BRAZEN_OK : check(result, err);
}

static void advance_clock(bz_video *video) {
    const int64_t stamp = video->current->best_effort_timestamp;
    const double shown =
        stamp == AV_NOPTS_VALUE ? NAN : (double)stamp * av_q2d(video->stream->time_base);
    if (video->position++ == 0) video->start = shown;
    else if (shown - video->start > video->seconds && shown - video->start < 1e9)
        video->seconds = shown - video->start;
    else video->seconds += video->frame_seconds;
}

brazen_status bz_next_video_frame(bz_video *video, bool *found, double *seconds,
                                  brazen_error *err) {
    int result = 0;
    while ((result = avcodec_receive_frame(video->decoder, video->incoming)) == AVERROR(EAGAIN)) {
        result = read_packet(video);
        if (result != AVERROR_EOF) BZ_TRY(check(result, err));
        BZ_TRY(check(avcodec_send_packet(video->decoder, result < 0 ? NULL : video->packet), err));
    }
    *found = result != AVERROR_EOF;
    if (!*found) return BRAZEN_OK;
    BZ_TRY(check(result, err));
    av_frame_unref(video->current);
    av_frame_move_ref(video->current, video->incoming);
    advance_clock(video);
    *seconds = video->seconds;
    return BRAZEN_OK;
}

static void turn_upright(const bz_video *video, uint8_t *to) {
    const AVFrame *from = video->rgb;
    const int width = video->transposed ? from->height : from->width;
    const int height = video->transposed ? from->width : from->height;
    const int64_t across = video->transposed ? from->linesize[0] : 3;
    const int64_t down = video->transposed ? 3 : from->linesize[0];
    for (int y = 0; y < height; y++) {
        const uint8_t *row = from->data[0] + (video->upside_down ? height - 1 - y : y) * down;
        for (int x = 0; x < width; x++, to += 3)
            memcpy(to, row + (video->mirrored ? width - 1 - x : x) * across, 3);
    }
}

brazen_status bz_video_pixels(bz_video *video, uint8_t *rgb, brazen_error *err) {
    const AVFrame *from = video->current;
    AVFrame *to = video->rgb;
    // A stream may change its size part way; its frames are then scaled to the first size.
    video->converter =
        sws_getCachedContext(video->converter, from->width, from->height, from->format, to->width,
                             to->height, AV_PIX_FMT_RGB24, SWS_BICUBIC, NULL, NULL, NULL);
    if (!video->converter) return bz_fail(err, BRAZEN_BAD_FILE, "cannot convert its frames to RGB");
    const int *matrix = sws_getCoefficients(from->colorspace);
    sws_setColorspaceDetails(video->converter, matrix, from->color_range == AVCOL_RANGE_JPEG,
                             matrix, 1, 0, 1 << 16, 1 << 16);
    BZ_TRY(check(sws_scale(video->converter, (const uint8_t *const *)from->data, from->linesize, 0,
                           from->height, to->data, to->linesize),
                 err));
    turn_upright(video, rgb);
    return BRAZEN_OK;
}

void bz_close_video(bz_video *video) {
    if (!video) return;
    sws_freeContext(video->converter);
    av_frame_free(&video->rgb);
    av_frame_free(&video->current);
    av_frame_free(&video->incoming);
    av_packet_free(&video->packet);
    avcodec_free_context(&video->decoder);
    avformat_close_input(&video->file);
    free(video);
}
