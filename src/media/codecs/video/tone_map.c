// HDR and wide-gamut pixels to sRGB, through FFmpeg's zscale and tonemap filters.
#include "media/codecs/video/module.h"

#include <libavfilter/buffersink.h>
#include <libavfilter/buffersrc.h>
#include <libavutil/imgutils.h>
#include <libavutil/pixdesc.h>

// ITU-R BT.2408 puts HDR's white paper at 203 cd/m2, which becomes 1 here. Light up to 0.7 stays
// as it is, and the rest of the way to 1 takes the highlights up to 1,000 cd/m2.
#define HDR_WHITE "203"
#define HDR_CURVE "tonemap=mobius:param=0.7:desat=0:peak=4.926"

bool bz_has_alpha(const AVFrame *frame) {
    const AVPixFmtDescriptor *format = av_pix_fmt_desc_get(frame->format);
    return format && format->flags & AV_PIX_FMT_FLAG_ALPHA;
}

// swscale makes the RGB, since it takes every layout, and zscale only planes of even sizes.
static void describe_filters(const AVFrame *frame, char *out, size_t size) {
    const bool is_hdr = bz_is_hdr((bz_colour_space){frame->color_primaries, frame->color_trc});
    const char *alpha = bz_has_alpha(frame) ? "a" : "";
    // Standard-range video is shown by sRGB's curve, whichever it names.
    const int transfer = is_hdr ? (int)frame->color_trc : AVCOL_TRC_IEC61966_2_1;
    const int primaries = frame->color_primaries == AVCOL_PRI_UNSPECIFIED
                              ? AVCOL_PRI_BT2020
                              : (int)frame->color_primaries;
    const bool is_bt2020 = frame->colorspace == AVCOL_SPC_BT2020_NCL ||
                           (is_hdr && frame->colorspace == AVCOL_SPC_UNSPECIFIED);
    snprintf(out, size,
             "buffer@in=video_size=%dx%d:pix_fmt=%d:time_base=1/1,"
             "scale=in_color_matrix=%s,format=gbr%sp16le,"
             "setparams=color_trc=%d:color_primaries=%d:colorspace=gbr:range=pc,"
             "zscale=t=linear:p=bt709:npl=" HDR_WHITE ",format=gbr%spf32le,%s,"
             "zscale=t=iec61966-2-1,format=gbr%sp,format=%s,buffersink@out",
             frame->width, frame->height, frame->format, is_bt2020 ? "bt2020" : "auto", alpha,
             transfer, primaries, alpha, is_hdr ? HDR_CURVE : "null", alpha,
             *alpha ? "rgba" : "rgb24");
}

static int build_filters(bz_tone_mapper *mapper, const char *description) {
    bz_free_tone_mapper(mapper);
    mapper->graph = avfilter_graph_alloc();
    mapper->srgb = av_frame_alloc();
    if (!mapper->graph || !mapper->srgb) return AVERROR(ENOMEM);
    int result = avfilter_graph_parse_ptr(mapper->graph, description, NULL, NULL, NULL);
    if (result >= 0) result = avfilter_graph_config(mapper->graph, NULL);
    if (result < 0) return result;
    mapper->source = avfilter_graph_get_filter(mapper->graph, "buffer@in");
    mapper->sink = avfilter_graph_get_filter(mapper->graph, "buffersink@out");
    snprintf(mapper->description, sizeof mapper->description, "%s", description);
    return 0;
}

brazen_status bz_tone_map(bz_tone_mapper *mapper, AVFrame *frame, brazen_error *err) {
    if (!avfilter_get_by_name("zscale"))
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "its colours are HDR or wide-gamut, and this FFmpeg was built without zimg, "
                       "which converts them; convert it to sRGB, or install an FFmpeg with zimg");
    char description[sizeof mapper->description];
    describe_filters(frame, description, sizeof description);
    int result = strcmp(description, mapper->description) ? build_filters(mapper, description) : 0;
    if (result >= 0) {
        av_frame_unref(mapper->srgb);
        result = av_buffersrc_write_frame(mapper->source, frame);
    }
    if (result >= 0) result = av_buffersink_get_frame(mapper->sink, mapper->srgb);
    return bz_check_ffmpeg(result, BRAZEN_BAD_FILE, "cannot convert its colours to sRGB", err);
}

void bz_free_tone_mapper(bz_tone_mapper *mapper) {
    avfilter_graph_free(&mapper->graph);
    av_frame_free(&mapper->srgb);
    *mapper = (bz_tone_mapper){0};
}

brazen_status bz_tone_map_photo(const brazen_tensor *wide, bz_colour_space space, uint8_t *out,
                                brazen_error *err) {
    AVFrame *frame = av_frame_alloc();
    if (!frame) return bz_out_of_memory(err);
    const int channels = (int)wide->shape.dims[2];
    frame->height = (int)wide->shape.dims[0];
    frame->width = (int)wide->shape.dims[1];
    frame->format = channels == 4 ? AV_PIX_FMT_RGBA64 : AV_PIX_FMT_RGB48;
    frame->colorspace = AVCOL_SPC_RGB;
    frame->color_primaries = (enum AVColorPrimaries)space.primaries;
    frame->color_trc = (enum AVColorTransferCharacteristic)space.transfer;
    const int row_length = frame->width * channels;
    frame->data[0] = wide->data; // the filters copy a frame that owns no buffer
    frame->linesize[0] = 2 * row_length;
    bz_tone_mapper mapper = {0};
    const brazen_status status = bz_tone_map(&mapper, frame, err);
    if (status == BRAZEN_OK && mapper.srgb)
        av_image_copy_plane(out, row_length, mapper.srgb->data[0], mapper.srgb->linesize[0],
                            row_length, frame->height);
    bz_free_tone_mapper(&mapper);
    av_frame_free(&frame);
    return status;
}
