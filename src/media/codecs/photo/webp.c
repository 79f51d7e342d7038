// WebP's pixels, through libwebp itself. libvips' loader computes the whole file on its pool of
// threads, which a forked child waits for in vain.
#include "media/codecs/photo/module.h"

#include <webp/demux.h>

struct bz_webp {
    WebPAnimDecoder *decoder;
    uint8_t *canvas; // the decoder's
    int frames_done;
};

static brazen_status open_webp(bz_bytes file, const VipsImage *header, int height, bz_webp **out,
                               brazen_error *err) {
    bz_webp *webp = calloc(1, sizeof *webp);
    if (!webp) return bz_out_of_memory(err);
    webp->decoder = WebPAnimDecoderNew(&(WebPData){file.data, file.size}, NULL);
    WebPAnimInfo info;
    if (webp->decoder && WebPAnimDecoderGetInfo(webp->decoder, &info) &&
        (int)info.canvas_width == header->Xsize && (int)info.canvas_height == height) {
        *out = webp;
        return BRAZEN_OK;
    }
    bz_close_webp(webp);
    return bz_fail_to_decode("libwebp cannot read its frames", err);
}

brazen_status bz_decode_webp(bz_bytes file, VipsImage *header, int index, bz_webp **state,
                             VipsImage **out, brazen_error *err) {
    const int height = vips_image_get_page_height(header);
    if (!*state) BZ_TRY(open_webp(file, header, height, state, err));
    bz_webp *webp = *state;
    // Each frame is drawn over those before it, so none can be skipped.
    for (int milliseconds; webp->frames_done <= index; webp->frames_done++)
        if (!WebPAnimDecoderGetNext(webp->decoder, &webp->canvas, &milliseconds))
            return bz_fail_to_decode("libwebp cannot decode a frame", err);
    *out = vips_image_new_from_memory(webp->canvas, (size_t)header->Xsize * (size_t)height * 4,
                                      header->Xsize, height, 4, VIPS_FORMAT_UCHAR);
    if (!*out) return bz_fail_to_load(err);
    (*out)->Type = VIPS_INTERPRETATION_sRGB;
    return BRAZEN_OK;
}

void bz_close_webp(bz_webp *webp) {
    if (webp) WebPAnimDecoderDelete(webp->decoder);
    free(webp);
}
