// OpenEXR files, through FFmpeg.
#include "media/codecs/video/module.h"

#include <libavcodec/avcodec.h>
#include <libavutil/opt.h>

// Before FFmpeg 5.1 the encoder takes only colour, so grey is written as three equal channels.
static bool is_written_as_grey(const brazen_tensor *image) {
    return image->shape.rank == 2 && LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(59, 37, 100);
}

static void split_into_planes(const brazen_tensor *image, AVFrame *frame) {
    static const int channel_of_plane[] = {1, 2, 0}; // FFmpeg's order is G, B, R
    const int channels = image->shape.rank == 2 ? 1 : 3;
    for (int plane = 0; plane < (is_written_as_grey(image) ? 1 : 3); plane++) {
        const float *from = (const float *)image->data + channel_of_plane[plane] % channels;
        for (int64_t y = 0; y < frame->height; y++) {
            float *to = (float *)(frame->data[plane] + y * frame->linesize[plane]);
            for (int64_t x = 0; x < frame->width; x++)
                to[x] = from[(y * frame->width + x) * channels];
        }
    }
}

static int encode(const brazen_tensor *image, AVCodecContext *encoder, AVFrame *frame,
                  AVPacket *packet) {
    encoder->height = frame->height = (int)image->shape.dims[0];
    encoder->width = frame->width = (int)image->shape.dims[1];
    frame->format = encoder->pix_fmt =
        is_written_as_grey(image) ? AV_PIX_FMT_GRAYF32 : AV_PIX_FMT_GBRPF32;
    encoder->time_base = (AVRational){1, 1};
    int result = av_opt_set(encoder->priv_data, "compression", "zip16", 0);
    if (result >= 0) result = avcodec_open2(encoder, NULL, NULL);
    if (result >= 0) result = av_frame_get_buffer(frame, 0);
    if (result < 0) return result;
    split_into_planes(image, frame);
    result = avcodec_send_frame(encoder, frame);
    return result < 0 ? result : avcodec_receive_packet(encoder, packet);
}

brazen_status bz_encode_exr(const brazen_tensor *image, bz_arena *arena, bz_bytes *out,
                            brazen_error *err) {
    AVCodecContext *encoder = avcodec_alloc_context3(avcodec_find_encoder(AV_CODEC_ID_EXR));
    AVFrame *frame = av_frame_alloc();
    AVPacket *packet = av_packet_alloc();
    int result = AVERROR(ENOMEM);
    if (encoder && frame && packet) {
        result = encode(image, encoder, frame, packet);
        if (result >= 0)
            *out = (bz_bytes){bz_copy(arena, packet->data, (size_t)packet->size),
                              (size_t)packet->size};
        if (result >= 0 && !out->data) result = AVERROR(ENOMEM);
    }
    av_packet_free(&packet);
    av_frame_free(&frame);
    avcodec_free_context(&encoder);
    return bz_check_ffmpeg(result, BRAZEN_SYSTEM_ERROR, "cannot encode OpenEXR", err);
}
