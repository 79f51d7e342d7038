// Decoding videos, through FFmpeg.
#include "media/codecs/upright.h"
#include "media/codecs/video/module.h"

#include <libavcodec/avcodec.h>
#include <libavutil/avstring.h>
#include <libswscale/swscale.h>

struct bz_video {
    bz_container container;
    AVStream *stream;
    AVCodecContext *decoder; // NULL where each packet is a photo's file
    AVPacket *packet;
    AVFrame *incoming, *current;
    bool is_real_time;
    int64_t packet_count, frame_count;
    bool holds_first_frame; // which opening has decoded, to learn the size

    int width, height; // with square pixels, before turning
    bz_orientation turn;
    bz_tone_mapper tone_mapper;
    struct SwsContext *converter;
    AVFrame *rgb;

    double frame_seconds, seconds, start;
    double reached; // the latest time in any stream so far
};

static bool has_format(const bz_video *video, const char *names) {
    return av_match_list(video->container.format->iformat->name, names, ',') > 0;
}

static brazen_status check(const bz_video *video, int result, brazen_error *err) {
    const bz_source source = video->container.source;
    if (result < 0 && source.stop && *source.stop) result = AVERROR_EXIT;
    if (video->is_real_time)
        return bz_check_ffmpeg(result, BRAZEN_SYSTEM_ERROR, "the stream broke off", err);
    const char *what = "the video is damaged or cut short";
    if (result == AVERROR_PATCHWELCOME) what = "the video is coded in a way that FFmpeg lacks";
    if (source.kind == BZ_PIPE && !video->frame_count && has_format(video, "mp4"))
        what =
            "an MP4 file whose index is at its end cannot be read from a pipe; name the file, or "
            "send Matroska or MPEG-TS";
    return bz_check_ffmpeg(result, BRAZEN_BAD_FILE, what, err);
}

// ---- Packets and frames ----

// A Matroska file that is cut short just ends, and only the length in its header tells.
static bool has_ended_early(const bz_video *video) {
    const AVFormatContext *format = video->container.format;
    const double slack = 0.5 + video->frame_seconds;
    return !video->is_real_time && has_format(video, "matroska") &&
           format->duration_estimation_method != AVFMT_DURATION_FROM_BITRATE &&
           video->reached + slack < (double)format->duration / AV_TIME_BASE;
}

static void note_time(bz_video *video, const AVPacket *packet) {
    const double tick = av_q2d(video->container.format->streams[packet->stream_index]->time_base);
    video->reached = fmax(video->reached, ((double)packet->pts + (double)packet->duration) * tick);
}

// When their server hangs up, RTMP and multipart JPEG give an error in place of an end.
static bool has_hung_up(const bz_video *video, int result) {
    const bz_container *container = &video->container;
    if (!video->is_real_time || !container->format->pb || !container->format->pb->eof_reached)
        return false;
    return result == AVERROR_INVALIDDATA ||
           (result == AVERROR(EIO) && av_stristart(container->source.path, "rtmp", NULL));
}

// The next packet of our stream, or AVERROR_EOF.
static int read_packet(bz_video *video) {
    AVPacket *packet = video->packet;
    int result = 0;
    do {
        av_packet_unref(packet);
        result = av_read_frame(video->container.format, packet);
        if (result >= 0) note_time(video, packet);
    } while (result >= 0 && packet->stream_index != video->stream->index);
    if (result == AVERROR_EOF && has_ended_early(video)) return AVERROR_INVALIDDATA;
    if (result < 0) return has_hung_up(video, result) ? AVERROR_EOF : result;
    video->packet_count += !(packet->flags & AV_PKT_FLAG_DISCARD); // trimmed away by an edit list
    return packet->flags & AV_PKT_FLAG_CORRUPT && !video->is_real_time ? AVERROR_INVALIDDATA : 0;
}

// A stream loses packets and recovers, and a broadcast's recording starts between key frames.
static bool may_skip_damage(const bz_video *video) {
    return video->is_real_time || (!video->frame_count && has_format(video, "mpegts,mpeg"));
}

// Leaves the next whole frame in `incoming`, or gives AVERROR_EOF.
static int decode_frame(bz_video *video) {
    for (;;) {
        int result = avcodec_receive_frame(video->decoder, video->incoming);
        if (result >= 0 && !video->incoming->decode_error_flags) return 0;
        if (result >= 0) result = AVERROR_INVALIDDATA; // the decoder made up a part of it
        if (result == AVERROR(EAGAIN)) {
            result = read_packet(video);
            if (result < 0 && result != AVERROR_EOF) return result;
            result = avcodec_send_packet(video->decoder, result < 0 ? NULL : video->packet);
        }
        if (result < 0 && !(result == AVERROR_INVALIDDATA && may_skip_damage(video))) return result;
    }
}

static void advance_clock(bz_video *video, int64_t stamp) {
    const double shown =
        stamp == AV_NOPTS_VALUE ? NAN : (double)stamp * av_q2d(video->stream->time_base);
    if (video->frame_count++ == 0) video->start = shown;
    else if (shown - video->start > video->seconds && shown - video->start < 1e9)
        video->seconds = shown - video->start;
    else video->seconds += video->frame_seconds;
}

static brazen_status advance(bz_video *video, bool *found, brazen_error *err) {
    const int result = video->decoder ? decode_frame(video) : read_packet(video);
    *found = result != AVERROR_EOF;
    if (!*found) return BRAZEN_OK;
    BZ_TRY(check(video, result, err));
    av_frame_unref(video->current);
    av_frame_move_ref(video->current, video->incoming);
    advance_clock(video, video->current->best_effort_timestamp);
    return BRAZEN_OK;
}

brazen_status bz_next_video_frame(bz_video *video, bz_video_frame *out, brazen_error *err) {
    *out = (bz_video_frame){.found = true};
    if (!video->holds_first_frame) BZ_TRY(advance(video, &out->found, err));
    video->holds_first_frame = false;
    out->seconds = video->seconds;
    if (!video->decoder) out->photo = (bz_bytes){video->packet->data, (size_t)video->packet->size};
    return BRAZEN_OK;
}

brazen_status bz_count_video_frames(bz_video *video, int64_t *count, brazen_error *err) {
    int result = 0;
    while (result >= 0) result = read_packet(video);
    *count = video->packet_count;
    return result == AVERROR_EOF ? BRAZEN_OK : check(video, result, err);
}

// ---- Opening ----

static int find_stream(bz_video *video) {
    AVFormatContext *format = video->container.format;
    // Looking ahead would hold back a live source's first frames, so its header is trusted. A pipe
    // of pictures has none, and gets its parser only by looking.
    const bool trusts_header =
        video->container.source.kind != BZ_FILE && !strstr(format->iformat->name, "_pipe");
    for (unsigned i = 0; trusts_header && i < format->nb_streams; i++) {
        const AVCodecParameters *codec = format->streams[i]->codecpar;
        if (codec->codec_type == AVMEDIA_TYPE_VIDEO && codec->codec_id != AV_CODEC_ID_NONE)
            return (int)i;
    }
    const int result = avformat_find_stream_info(format, NULL);
    return result < 0 ? result : av_find_best_stream(format, AVMEDIA_TYPE_VIDEO, -1, -1, NULL, 0);
}

static const AVCodec *find_decoder(const AVStream *stream) {
    // FFmpeg's own decoders of VP8 and VP9 leave out WebM's transparency.
    const enum AVCodecID id = stream->codecpar->codec_id;
    const AVCodec *with_alpha = NULL;
    if (av_dict_get(stream->metadata, "alpha_mode", NULL, 0) &&
        (id == AV_CODEC_ID_VP8 || id == AV_CODEC_ID_VP9))
        with_alpha = avcodec_find_decoder_by_name(id == AV_CODEC_ID_VP8 ? "libvpx" : "libvpx-vp9");
    return with_alpha ? with_alpha : avcodec_find_decoder(id);
}

static brazen_status open_decoder(bz_video *video, brazen_error *err) {
    const AVCodec *codec = find_decoder(video->stream);
    if (!codec)
        return bz_fail(err, BRAZEN_BAD_FILE, "this FFmpeg has no decoder for its codec, %s",
                       avcodec_get_name(video->stream->codecpar->codec_id));
    AVCodecContext *decoder = video->decoder = avcodec_alloc_context3(codec);
    if (!decoder) return bz_out_of_memory(err);
    BZ_TRY(check(video, avcodec_parameters_to_context(decoder, video->stream->codecpar), err));
    decoder->thread_count = 0; // as many as there are cores
    // A thread for each frame would delay the results by as many frames.
    if (video->container.source.kind != BZ_FILE) decoder->thread_type = FF_THREAD_SLICE;
    decoder->max_pixels = BZ_MAX_PHOTO_PIXELS;
    return check(video, avcodec_open2(decoder, codec, NULL), err);
}

static const int32_t *display_matrix(const AVStream *stream) {
#if LIBAVFORMAT_VERSION_INT >= AV_VERSION_INT(60, 16, 100) // FFmpeg 6.1
    const AVPacketSideData *data = stream->codecpar->coded_side_data;
    const int count = stream->codecpar->nb_coded_side_data;
#else
    const AVPacketSideData *data = stream->side_data;
    const int count = stream->nb_side_data;
#endif
    for (int i = 0; i < count; i++)
        if (data[i].type == AV_PKT_DATA_DISPLAYMATRIX && data[i].size / sizeof(int32_t) >= 9)
            return (const int32_t *)data[i].data;
    return NULL;
}

// Phones store frames as the sensor saw them, with a matrix that sends (x, y) to
// (m0 x + m3 y, m1 x + m4 y).
static bz_orientation read_orientation(const AVStream *stream) {
    const int32_t *m = display_matrix(stream);
    if (!m) return (bz_orientation){0};
    const bool transposed = llabs(m[1]) > llabs(m[0]);
    return (bz_orientation){transposed, m[transposed ? 3 : 0] < 0, m[transposed ? 1 : 4] < 0};
}

// As players do, this keeps the rows and stretches them to make the pixels square.
static brazen_status choose_size(bz_video *video, bz_video_info *info, brazen_error *err) {
    AVFrame *first = video->current;
    const double ratio =
        av_q2d(av_guess_sample_aspect_ratio(video->container.format, video->stream, first));
    const double width = ratio > 0 ? fmax(1, round(first->width * ratio)) : first->width;
    if (width * first->height > BZ_MAX_PHOTO_PIXELS)
        return bz_fail(err, BRAZEN_BAD_FILE, "its frames are shown at %.0fx%d, which is too large",
                       width, first->height);
    video->width = (int)width;
    video->height = first->height;
    video->turn = read_orientation(video->stream);
    info->width = video->turn.transposed ? video->height : video->width;
    info->height = video->turn.transposed ? video->width : video->height;
    return BRAZEN_OK;
}

static void read_timing(bz_video *video, bz_video_info *info) {
    AVFormatContext *format = video->container.format;
    double rate = av_q2d(video->stream->avg_frame_rate);
    if (!(rate > 0)) rate = av_q2d(av_guess_frame_rate(format, video->stream, NULL));
    if (!(rate > 0.01 && rate < 1e4)) rate = 30;
    video->frame_seconds = 1 / rate;
    *info = (bz_video_info){.frames_per_second = rate,
                            .length = video->stream->nb_frames,
                            .is_real_time = video->is_real_time};
    if (info->length <= 0 && format->duration > 0)
        info->length = llround((double)format->duration / AV_TIME_BASE * rate);
}

brazen_status bz_open_video(bz_source source, bz_video **out, bz_video_info *info,
                            brazen_error *err) {
    bz_video *video = *out = calloc(1, sizeof *video);
    if (!video) return bz_out_of_memory(err);
    video->packet = av_packet_alloc();
    video->incoming = av_frame_alloc();
    video->current = av_frame_alloc();
    video->rgb = av_frame_alloc();
    if (!video->packet || !video->incoming || !video->current || !video->rgb)
        return bz_out_of_memory(err);
    BZ_TRY(bz_open_container(source, &video->container, err));
    AVFormatContext *format = video->container.format;
    // What a server gives with its size is a file, and waits for its reader.
    video->is_real_time = source.kind == BZ_CAMERA ||
                          (source.kind == BZ_STREAM && !(format->pb && avio_size(format->pb) > 0));
    const int index = find_stream(video);
    if (index == AVERROR_STREAM_NOT_FOUND)
        return bz_fail(err, BRAZEN_BAD_FILE, "it holds no pictures, only sound or other data");
    BZ_TRY(check(video, index, err));
    video->stream = format->streams[index];
    read_timing(video, info);
    if (source.kind != BZ_FILE && !video->is_real_time &&
        has_format(video, "mjpeg,jpeg_pipe,png_pipe,webp_pipe")) {
        info->is_paged = info->sizes_differ = true;
        return BRAZEN_OK;
    }
    BZ_TRY(open_decoder(video, err));
    BZ_TRY(advance(video, &video->holds_first_frame, err));
    if (!video->holds_first_frame) {
        BZ_TRY(source.kind == BZ_PIPE ? check(video, AVERROR_EOF, err) : BRAZEN_OK);
        return bz_fail(err, BRAZEN_BAD_FILE, "it has no frames");
    }
    return choose_size(video, info, err);
}

void bz_close_video(bz_video *video) {
    if (!video) return;
    bz_free_tone_mapper(&video->tone_mapper);
    sws_freeContext(video->converter);
    av_frame_free(&video->rgb);
    av_frame_free(&video->current);
    av_frame_free(&video->incoming);
    av_packet_free(&video->packet);
    avcodec_free_context(&video->decoder);
    bz_close_container(&video->container);
    free(video);
}

// ---- Pixels ----

// A stream may change its size part way; its frames are then scaled to the first size.
static int convert_to_rgb(bz_video *video, const AVFrame *from) {
    AVFrame *to = video->rgb;
    const enum AVPixelFormat format = bz_has_alpha(from) ? AV_PIX_FMT_RGBA : AV_PIX_FMT_RGB24;
    if (to->format != format) {
        av_frame_unref(to);
        to->width = video->width;
        to->height = video->height;
        to->format = format;
        const int result = av_frame_get_buffer(to, 64);
        if (result < 0) return result;
    }
    video->converter =
        sws_getCachedContext(video->converter, from->width, from->height, from->format, to->width,
                             to->height, format, SWS_BICUBIC, NULL, NULL, NULL);
    if (!video->converter) return AVERROR(EINVAL);
    const int *matrix = sws_getCoefficients(from->colorspace);
    sws_setColorspaceDetails(video->converter, matrix, from->color_range == AVCOL_RANGE_JPEG,
                             matrix, 1, 0, 1 << 16, 1 << 16);
    return sws_scale(video->converter, (const uint8_t *const *)from->data, from->linesize, 0,
                     from->height, to->data, to->linesize);
}

brazen_status bz_video_pixels(bz_video *video, uint8_t *rgb, brazen_error *err) {
    AVFrame *frame = video->current;
    if (bz_exceeds_srgb((bz_colour_space){frame->color_primaries, frame->color_trc})) {
        BZ_TRY(bz_tone_map(&video->tone_mapper, frame, err));
        frame = video->tone_mapper.srgb;
    }
    BZ_TRY(bz_check_ffmpeg(convert_to_rgb(video, frame), BRAZEN_BAD_FILE,
                           "cannot convert its frames to RGB", err));
    const AVFrame *stored = video->rgb;
    bz_show_upright((bz_stored_pixels){stored->data[0], stored->width, stored->height,
                                       bz_has_alpha(stored) ? 4 : 3, stored->linesize[0]},
                    video->turn, rgb);
    return BRAZEN_OK;
}
