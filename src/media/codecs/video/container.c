// Opening a file, a pipe, a camera or a stream, and nothing that it names in turn.
#include "media/codecs/video/module.h"

#include <fcntl.h>
#include <libavutil/avstring.h>
#include <poll.h>
#include <unistd.h>

// Only formats that hold their own frames: a playlist could name any file or address.
#define CONTAINERS                                                                                 \
    "mov,matroska,avi,mpeg,mpegts,flv,asf,ogg,mxf,nut,ivf,dv,rm,yuv4mpegpipe,h264,hevc,m4v,obu,"   \
    "mpegvideo,mjpeg,mpjpeg,gif,apng,bmp_pipe,jpeg_pipe,png_pipe,webp_pipe,ppm_pipe,pgm_pipe"
#define NETWORK_PROTOCOLS "http,https,httpproxy,tcp,tls,udp,rtp,rtmp,rtmps,srt"
#define SILENCE_MICROSECONDS "10000000" // after which a stream counts as lost

enum { POLL_MILLISECONDS = 100, PIPE_BUFFER_BYTES = 1 << 16 };

static int is_stopped(void *container) {
    const atomic_bool *stop = ((bz_container *)container)->source.stop;
    return stop && *stop;
}

// FFmpeg's own reader of pipes cannot be stopped while the writer is silent.
static int read_pipe(void *opaque, uint8_t *buffer, int size) {
    bz_container *container = opaque;
    struct pollfd pipe = {container->descriptor, POLLIN};
    while (!is_stopped(container)) {
        if (poll(&pipe, 1, POLL_MILLISECONDS) <= 0) continue;
        const ssize_t count = read(pipe.fd, buffer, (size_t)size);
        if (count >= 0) return count ? (int)count : AVERROR_EOF;
        if (errno != EINTR && errno != EAGAIN) return AVERROR(errno);
    }
    return AVERROR_EXIT;
}

static int attach_pipe(bz_container *container) {
    const char *path = container->source.path;
    container->descriptor = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                   : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (container->descriptor < 0) return AVERROR(errno);
    uint8_t *buffer = av_malloc(PIPE_BUFFER_BYTES);
    if (buffer)
        container->pipe =
            avio_alloc_context(buffer, PIPE_BUFFER_BYTES, 0, container, read_pipe, NULL, NULL);
    if (!container->pipe) {
        av_free(buffer);
        close(container->descriptor);
        return AVERROR(ENOMEM);
    }
    container->format->pb = container->pipe;
    return 0;
}

static int set_options(bz_source source, AVDictionary **options) {
    static const char *const settings[] = {
        [BZ_FILE] = "protocol_whitelist=file:format_whitelist=" CONTAINERS,
        [BZ_PIPE] = "protocol_whitelist=none:fpsprobesize=0:format_whitelist=" CONTAINERS,
        [BZ_CAMERA] = "protocol_whitelist=none:fpsprobesize=0",
        [BZ_STREAM] = "protocol_whitelist=" NETWORK_PROTOCOLS ":rw_timeout=" SILENCE_MICROSECONDS
                      ":fpsprobesize=0:overrun_nonfatal=1:rtsp_flags=prefer_tcp"
                      ":format_whitelist=rtsp,rtp," CONTAINERS};
    const int result = av_dict_parse_string(options, settings[source.kind], "=", ":", 0);
    if (result < 0 || !av_stristart(source.path, "rtsp", NULL)) return result;
    // RTSP has its own option, whose present name meant "listen" before FFmpeg 5.
    return av_dict_set(options, LIBAVFORMAT_VERSION_MAJOR < 59 ? "stimeout" : "timeout",
                       SILENCE_MICROSECONDS, 0);
}

// Names the format of a file that would not open, so that a sound one is not called damaged.
static brazen_status explain_file(const char *path, brazen_error *err) {
    enum { PROBE_BYTES = 8192 };
    uint8_t start[PROBE_BYTES + AVPROBE_PADDING_SIZE] = {0};
    FILE *file = fopen(path, "rbe");
    AVProbeData probe = {"", start, file ? (int)fread(start, 1, PROBE_BYTES, file) : 0};
    if (file) fclose(file);
    int score = AVPROBE_SCORE_RETRY;
    const AVInputFormat *format = av_probe_input_format2(&probe, 1, &score);
    if (!format)
        return bz_fail(err, BRAZEN_BAD_FILE, "it is not a photo or a video of a known kind");
    char name[32];
    av_strlcpy(name, format->name, FFMIN(sizeof name, strcspn(format->name, ",") + 1));
    if (av_match_name(name, CONTAINERS))
        return bz_fail(err, BRAZEN_BAD_FILE, "it is damaged or cut short");
    return bz_fail(err, BRAZEN_BAD_FILE,
                   "its format is '%.*s', which Brazen does not read; convert it to PNG, JPEG or "
                   "MP4",
                   (int)strcspn(name, "_"), name);
}

static brazen_status explain_failure(bz_source source, int result, brazen_error *err) {
    if (result == AVERROR(ENOMEM) || result == AVERROR_EXIT)
        return bz_check_ffmpeg(result, BRAZEN_SYSTEM_ERROR, "", err);
    if (source.kind == BZ_FILE) return explain_file(source.path, err);
    if (source.kind == BZ_CAMERA)
        return bz_check_ffmpeg(result, BRAZEN_BAD_FILE, "cannot open it as a camera", err);
    if (source.kind == BZ_PIPE)
        return bz_check_ffmpeg(result, BRAZEN_BAD_FILE,
                               "the pipe holds no video or photos of a known kind", err);
    if (result == AVERROR(EINVAL) || result == AVERROR_INVALIDDATA ||
        result == AVERROR_PROTOCOL_NOT_FOUND)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it is not a stream of a known kind (RTSP, RTMP, SRT, or a video over HTTP, "
                       "TCP, UDP or RTP); a playlist's addresses are never followed");
    return bz_check_ffmpeg(result, BRAZEN_SYSTEM_ERROR, "cannot open the stream", err);
}

brazen_status bz_open_container(bz_source source, bz_container *out, brazen_error *err) {
    *out = (bz_container){source, avformat_alloc_context()};
    if (!out->format) return bz_out_of_memory(err);
    out->format->interrupt_callback = (AVIOInterruptCB){is_stopped, out};
    char url[PATH_MAX + 8]; // without "file:", a colon in a path would name a protocol
    snprintf(url, sizeof url, source.kind == BZ_FILE ? "file:%s" : "%s", source.path);
    AVDictionary *options = NULL;
    int result = set_options(source, &options);
    if (result >= 0 && source.kind == BZ_PIPE) result = attach_pipe(out);
    if (result >= 0)
        result = avformat_open_input(&out->format, url,
                                     source.kind == BZ_CAMERA ? av_find_input_format("v4l2") : NULL,
                                     &options);
    av_dict_free(&options);
    if (result < 0) return explain_failure(source, is_stopped(out) ? AVERROR_EXIT : result, err);
    return BRAZEN_OK;
}

void bz_close_container(bz_container *container) {
    avformat_close_input(&container->format);
    if (!container->pipe) return;
    av_freep(&container->pipe->buffer);
    avio_context_free(&container->pipe);
    close(container->descriptor);
}
