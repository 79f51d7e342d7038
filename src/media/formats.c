#include "media/formats.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    size_t offset, size;
    const char *bytes;
} signature;
#define AT(offset, bytes)                                                                          \
    { offset, sizeof(bytes) - 1, bytes }

static const struct {
    signature signature;
    bz_photo_format format;
} photos[] = {
    {AT(0, "\xFF\xD8\xFF"), BZ_JPEG},
    {AT(0, "\x89PNG"), BZ_PNG},
    {AT(8, "WEBP"), BZ_WEBP},
    {AT(0, "GIF8"), BZ_GIF},
    {AT(0, "II*\0"), BZ_TIFF},
    {AT(0, "MM\0*"), BZ_TIFF},
    {AT(0, "II+\0"), BZ_TIFF},
    {AT(0, "MM\0+"), BZ_TIFF},
    {AT(4, "ftyphei"), BZ_HEIF},
    {AT(4, "ftyphev"), BZ_HEIF},
    {AT(4, "ftypmif1"), BZ_HEIF},
    {AT(4, "ftypmsf1"), BZ_HEIF},
    {AT(4, "ftypavif"), BZ_HEIF},
    {AT(0, "P1"), BZ_PNM},
    {AT(0, "P2"), BZ_PNM},
    {AT(0, "P3"), BZ_PNM},
    {AT(0, "P4"), BZ_PNM},
    {AT(0, "P5"), BZ_PNM},
    {AT(0, "P6"), BZ_PNM},
    {AT(0, "PF\n"), BZ_PNM},
    {AT(0, "Pf\n"), BZ_PNM},
};

// Those that FFmpeg cannot name, or that pass for one of the above or for MP4.
static const struct {
    signature signature;
    const char *name;
} unread[] = {
    {AT(0, "%PDF"), "a PDF document"},
    {AT(4, "JXL \r\n"), "JPEG XL"},
    {AT(0, "\xFF\x0A"), "JPEG XL"},
    {AT(4, "jP  \r\n"), "JPEG 2000"},
    {AT(0, "#?RADIANCE"), "Radiance HDR"},
    {AT(128, "DICM"), "DICOM"},
    {AT(0, "II*\0\x10\0\0\0CR"), "a camera's raw file"},
    {AT(4, "ftypcrx "), "a camera's raw file"},
    {AT(0, "FUJIFILM"), "a camera's raw file"},
};

static bool matches(bz_bytes file, signature sign) {
    return file.size >= sign.offset + sign.size &&
           memcmp(file.data + sign.offset, sign.bytes, sign.size) == 0;
}

static size_t big_endian(const uint8_t *bytes) {
    return (size_t)bytes[0] << 24 | (size_t)bytes[1] << 16 | (size_t)bytes[2] << 8 | bytes[3];
}

// A chunk is its size, its name, its data and a checksum. acTL starts with the number of frames.
static bool is_animated_png(bz_bytes file) {
    for (size_t at = 8; at + 12 <= file.size; at += 12 + big_endian(file.data + at)) {
        if (memcmp(file.data + at + 4, "IDAT", 4) == 0) break;
        if (memcmp(file.data + at + 4, "acTL", 4) == 0) return big_endian(file.data + at + 8) > 1;
    }
    return false;
}

brazen_status bz_tell_content(bz_bytes file, bz_content *content, bz_photo_format *format,
                              brazen_error *err) {
    for (int i = 0; i < BZ_COUNT(unread); i++)
        if (matches(file, unread[i].signature))
            return bz_fail(err, BRAZEN_BAD_FILE,
                           "it is %s, which Brazen does not read; convert it to PNG or JPEG",
                           unread[i].name);
    *content = matches(file, (signature)AT(0, "BM")) ? BZ_HOLDS_BITMAP : BZ_HOLDS_OTHER;
    for (int i = 0; i < BZ_COUNT(photos); i++) {
        if (!matches(file, photos[i].signature)) continue;
        *format = photos[i].format;
        // libvips would give an animated PNG's first frame alone.
        if (*format != BZ_PNG || !is_animated_png(file)) *content = BZ_HOLDS_PHOTO;
        break;
    }
    return BRAZEN_OK;
}

bz_source_kind bz_source_kind_of(const char *path) {
    struct stat info;
    if (strcmp(path, "-") == 0)
        return fstat(STDIN_FILENO, &info) == 0 && S_ISREG(info.st_mode) ? BZ_FILE : BZ_PIPE;
    if (stat(path, &info) != 0) {
        const size_t scheme = strspn(path, "abcdefghijklmnopqrstuvwxyz");
        return scheme && strncmp(path + scheme, "://", 3) == 0 ? BZ_STREAM : BZ_FILE;
    }
    if (S_ISCHR(info.st_mode)) return BZ_CAMERA;
    return S_ISFIFO(info.st_mode) ? BZ_PIPE : BZ_FILE;
}

static bool has_extension(const char *name, const char *const *known, int count) {
    const char *dot = strrchr(name, '.');
    for (int i = 0; dot && i < count; i++)
        if (strcasecmp(dot + 1, known[i]) == 0) return true;
    return false;
}

bool bz_names_motion_jpeg(const char *name) {
    return has_extension(name, (const char *[]){"mjpeg", "mjpg"}, 2);
}

bool bz_has_media_extension(const char *name) {
    static const char *const known[] = {
        "jpg",  "jpeg", "jpe",  "jfif", "png",  "apng", "webp", "heic", "heif", "hif",
        "avif", "tif",  "tiff", "gif",  "bmp",  "ppm",  "pgm",  "pbm",  "pnm",  "npy",
        "mp4",  "m4v",  "mov",  "mkv",  "webm", "avi",  "mpg",  "mpeg", "ts",   "mts",
        "m2ts", "3gp",  "wmv",  "flv",  "ogv",  "mxf",  "y4m"};
    return has_extension(name, known, BZ_COUNT(known)) || bz_names_motion_jpeg(name);
}
