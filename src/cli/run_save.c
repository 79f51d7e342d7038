#include "cli/run_save.h"

#include "base/npy.h"
#include "base/shape.h"
#include "cli/run_tensors.h"
#include "media/mesh.h"

#include <math.h>
#include <string.h>

const brazen_tensor *bz_result_named(const bz_prediction *prediction, const char *name) {
    for (int i = 0; i < prediction->count; i++)
        if (strcmp(prediction->results[i].name, name) == 0) return &prediction->results[i];
    return NULL;
}

double bz_field_of_view(const brazen_tensor *intrinsics, int axis) {
    return atan(0.5 / ((const float *)intrinsics->data)[4L * axis]) * 360 / M_PI;
}

// ---- Files ----

// The entry of STEM_NAME.EXTENSION, which a video's frames share.
static brazen_status find_file(bz_saver *saver, const char *name, const char *extension,
                               bz_saved **out, brazen_error *err) {
    const char *whole = bz_format(&saver->scratch, "%s.%s", name, extension);
    if (!whole) return bz_out_of_memory(err);
    for (*out = saver->files.items; *out < saver->files.items + saver->files.count; ++*out)
        if (strcmp((*out)->name, whole) == 0) return BRAZEN_OK;
    // A model's own names could make two inputs' files meet, so those get a folder for each input.
    const char separator = saver->options->kind == BRAZEN_RESULT_TENSORS ? '/' : '_';
    char *path = bz_format(&saver->arena, "%s/%s%c%s", saver->options->folder, saver->stem,
                           separator, whole);
    *out = path ? BZ_PUSH(&saver->arena, &saver->files) : NULL;
    if (!*out) return bz_out_of_memory(err);
    **out = (bz_saved){.name = path + strlen(path) - strlen(whole), .path = path};
    if (bz_has_file(&saver->options->inputs, path))
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "a result would overwrite the input '%s'; choose another folder with -o",
                       path);
    char *slash = strrchr(path, '/');
    *slash = 0;
    const brazen_status status = bz_make_folders(path, err);
    *slash = '/';
    return status;
}

// For formats that hold one frame: a video gets STEM_NAME.EXTENSION.frames/000001.EXTENSION.
static brazen_status path_for(bz_saver *saver, const char *name, const char *extension,
                              const char **out, brazen_error *err) {
    char ending[16];
    snprintf(ending, sizeof ending, saver->video ? "%s.frames" : "%s", extension);
    bz_saved *file = NULL;
    BZ_TRY(find_file(saver, name, ending, &file, err));
    *out = file->path;
    if (!saver->video) return BRAZEN_OK;
    BZ_TRY(bz_make_folders(file->path, err));
    *out = bz_format(&saver->scratch, "%s/%06lld.%s", file->path, (long long)saver->frame_count,
                     extension);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status save_image(bz_saver *saver, const char *name, const brazen_tensor *image,
                                brazen_error *err) {
    const char *path = NULL;
    BZ_TRY(path_for(saver, name, image->dtype == BRAZEN_F32 ? "exr" : "png", &path, err));
    return bz_write_image(path, image, err);
}

// A PNG, or the next frame of a video.
static brazen_status show(bz_saver *saver, const char *name, const brazen_tensor *rgb,
                          double seconds, brazen_error *err) {
    if (!saver->video) return save_image(saver, name, rgb, err);
    bz_saved *file = NULL;
    BZ_TRY(bz_load_video_codecs(&saver->codecs, err));
    BZ_TRY(find_file(saver, name, "mp4", &file, err));
    bz_video_info info = *saver->video;
    info.height = (int)rgb->shape.dims[0];
    info.width = (int)rgb->shape.dims[1];
    if (!file->movie) BZ_TRY(saver->codecs->create_movie(file->path, &info, &file->movie, err));
    return saver->codecs->add_frame(file->movie, rgb->data, seconds, err);
}

static brazen_status save_array(bz_saver *saver, const char *name, const brazen_tensor *tensor,
                                brazen_error *err) {
    bz_saved *file = NULL;
    BZ_TRY(find_file(saver, name, "npy", &file, err));
    if (!saver->video) return bz_write_npy(file->path, tensor, err);
    if (!file->stack) {
        const brazen_shape shape = tensor->shape;
        if (shape.rank == BRAZEN_MAX_RANK)
            return bz_fail(err, BRAZEN_UNSUPPORTED, "'%s' has no room for an axis of frames", name);
        file->layout = (brazen_tensor){.dtype = tensor->dtype, .shape = {shape.rank + 1}};
        memcpy(&file->layout.shape.dims[1], shape.dims, (size_t)shape.rank * sizeof *shape.dims);
        file->stack = BZ_NEW(&saver->arena, bz_new_file, 1);
        if (!file->stack) return bz_out_of_memory(err);
        BZ_TRY(bz_create_file(file->path, file->stack, err));
        bz_write_npy_header(file->stack->stream, file->layout.dtype, file->layout.shape);
    }
    file->layout.shape.dims[0]++;
    bz_write_npy_data(file->stack->stream, tensor);
    return ferror(file->stack->stream) ? bz_commit_file(file->stack, err) : BRAZEN_OK;
}

static brazen_status new_image(bz_saver *saver, brazen_dtype dtype, brazen_shape shape,
                               brazen_tensor *out, brazen_error *err) {
    *out = (brazen_tensor){.dtype = dtype, .shape = shape};
    out->data = bz_alloc(&saver->scratch, brazen_tensor_bytes(out), 1);
    return out->data ? BRAZEN_OK : bz_out_of_memory(err);
}

// ---- Formats ----

// An output [1,1 or 3,H,W] or [1,H,W] of a model that nothing more is known about.
static brazen_status show_tensor(bz_saver *saver, const char *name, const brazen_tensor *tensor,
                                 double seconds, brazen_error *err) {
    const brazen_shape shape = tensor->shape;
    if (tensor->dtype != BRAZEN_F32 || shape.rank < 3 || shape.rank > 4 || shape.dims[0] != 1)
        return BRAZEN_OK;
    const int64_t height = shape.dims[shape.rank - 2], width = shape.dims[shape.rank - 1];
    const int64_t channels = shape.rank == 4 ? shape.dims[1] : 1;
    if ((channels != 1 && channels != 3) || height < 2 || width < 2) return BRAZEN_OK;
    brazen_tensor rgb;
    BZ_TRY(new_image(saver, BRAZEN_U8, BZ_SHAPE(height, width, 3), &rgb, err));
    bz_colour_planes(tensor->data, (int)channels, height * width, rgb.data);
    return show(saver, name, &rgb, seconds, err);
}

static brazen_status save_picture(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    if (saver->options->kind == BRAZEN_RESULT_TENSORS) {
        const char **names = bz_tensor_file_names(&saver->scratch, p->results, p->count);
        if (!names) return bz_out_of_memory(err);
        for (int i = 0; i < p->count; i++)
            BZ_TRY(show_tensor(saver, names[i], &p->results[i], p->seconds, err));
        return BRAZEN_OK;
    }
    const brazen_tensor *depth = bz_result_named(p, "depth");
    brazen_tensor rgb;
    BZ_TRY(new_image(saver, BRAZEN_U8, p->photo->shape, &rgb, err));
    if (!bz_colour_depth(depth->data, bz_elements(depth->shape), saver->options->style, rgb.data))
        return bz_out_of_memory(err);
    return show(saver, "depth", &rgb, p->seconds, err);
}

static brazen_status save_png16(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    const brazen_tensor *depth = bz_result_named(p, "depth");
    brazen_tensor levels;
    BZ_TRY(new_image(saver, BRAZEN_U16, depth->shape, &levels, err));
    saver->too_far += bz_depth_to_16_bits(depth->data, bz_elements(depth->shape),
                                          saver->options->style.is_metric, levels.data);
    return save_image(saver, "depth16", &levels, err);
}

static brazen_status save_exr(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    const brazen_tensor *points = bz_result_named(p, "points");
    if (points) BZ_TRY(save_image(saver, "points", points, err));
    return save_image(saver, "depth", bz_result_named(p, "depth"), err);
}

static brazen_status save_npy(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    const char **names = bz_tensor_file_names(&saver->scratch, p->results, p->count);
    if (!names) return bz_out_of_memory(err);
    for (int i = 0; i < p->count; i++) BZ_TRY(save_array(saver, names[i], &p->results[i], err));
    return BRAZEN_OK;
}

static brazen_status save_normal(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    const brazen_tensor *normal = bz_result_named(p, "normal");
    if (!normal) return BRAZEN_OK;
    brazen_tensor rgb;
    BZ_TRY(new_image(saver, BRAZEN_U8, normal->shape, &rgb, err));
    bz_colour_normals(normal->data, bz_elements(normal->shape) / 3, rgb.data);
    return show(saver, "normal", &rgb, p->seconds, err);
}

static brazen_status save_mask(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    const brazen_tensor *mask = bz_result_named(p, "mask");
    brazen_tensor grey;
    BZ_TRY(new_image(saver, BRAZEN_U8, mask->shape, &grey, err));
    for (int64_t i = 0, count = bz_elements(mask->shape); i < count; i++)
        ((uint8_t *)grey.data)[i] = ((const uint8_t *)mask->data)[i] ? 255 : 0;
    return save_image(saver, "mask", &grey, err);
}

static brazen_status save_camera(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    const brazen_tensor *intrinsics = bz_result_named(p, "intrinsics");
    const float *k = intrinsics->data;
    const int height = (int)p->photo->shape.dims[0], width = (int)p->photo->shape.dims[1];
    const char *path = NULL,
               *text = bz_format(&saver->scratch,
                                 "{\"width\": %d, \"height\": %d, \"fov_x\": %.2f, \"fov_y\": "
                                 "%.2f, \"focal_pixels\": %.7g,\n"
                                 " \"intrinsics\": [[%.7g, 0, 0.5], [0, %.7g, 0.5], [0, 0, 1]]}\n",
                                 width, height, bz_field_of_view(intrinsics, 0),
                                 bz_field_of_view(intrinsics, 1), (double)k[0] * width, k[0], k[4]);
    if (!text) return bz_out_of_memory(err);
    BZ_TRY(path_for(saver, "camera", "json", &path, err));
    return bz_write_file(path, text, strlen(text), err);
}

static brazen_status make_mesh(bz_saver *saver, const bz_prediction *p, bz_mesh *mesh,
                               brazen_error *err) {
    BZ_TRY(bz_make_mesh(bz_result_named(p, "points"), bz_result_named(p, "normal"), p->photo,
                        &saver->scratch, mesh, err));
    saver->empty_meshes += !mesh->triangle_count;
    return BRAZEN_OK;
}

static brazen_status save_ply(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    bz_mesh mesh;
    const char *path = NULL;
    BZ_TRY(make_mesh(saver, p, &mesh, err));
    if (!mesh.triangle_count) return BRAZEN_OK;
    BZ_TRY(path_for(saver, "points", "ply", &path, err));
    return bz_write_ply(path, &mesh, err);
}

static brazen_status save_glb(bz_saver *saver, const bz_prediction *p, brazen_error *err) {
    bz_mesh mesh;
    bz_bytes texture;
    const char *path = NULL;
    BZ_TRY(make_mesh(saver, p, &mesh, err));
    if (!mesh.triangle_count) return BRAZEN_OK;
    const bz_photo_codecs *photos = NULL;
    BZ_TRY(bz_load_photo_codecs(&photos, err));
    BZ_TRY(photos->encode(p->photo, ".jpg", &saver->scratch, &texture, err));
    BZ_TRY(path_for(saver, "mesh", "glb", &path, err));
    return bz_write_glb(path, &mesh, texture, err);
}

enum {
    TENSORS = 1 << BRAZEN_RESULT_TENSORS,
    CLASSES = 1 << BRAZEN_RESULT_CLASSES,
    DEPTH = 1 << BRAZEN_RESULT_DEPTH,
    GEOMETRY = 1 << BRAZEN_RESULT_GEOMETRY,
};

static const struct {
    const char *word;
    brazen_status (*save)(bz_saver *saver, const bz_prediction *prediction, brazen_error *err);
    unsigned kinds, usual_for, usual_for_video;
} formats[] = {
    {"npy", save_npy, TENSORS | CLASSES | DEPTH | GEOMETRY, TENSORS | CLASSES, TENSORS | CLASSES},
    {"picture", save_picture, TENSORS | DEPTH | GEOMETRY, DEPTH | GEOMETRY, DEPTH | GEOMETRY},
    {"png16", save_png16, DEPTH | GEOMETRY, DEPTH},
    {"exr", save_exr, DEPTH | GEOMETRY},
    {"normal", save_normal, GEOMETRY, GEOMETRY, GEOMETRY},
    {"mask", save_mask, GEOMETRY, GEOMETRY},
    {"camera", save_camera, GEOMETRY, GEOMETRY},
    {"ply", save_ply, GEOMETRY, GEOMETRY},
    {"glb", save_glb, GEOMETRY, GEOMETRY},
};
enum { USUAL = 1 << BZ_COUNT(formats) };

static brazen_status add_format(const char *word, int length, bz_save_options *options,
                                brazen_error *err) {
    char offered[128] = "";
    unsigned chosen = 0;
    for (int i = 0; i < BZ_COUNT(formats); i++) {
        if (!(formats[i].kinds >> options->kind & 1)) continue;
        const char *name = formats[i].word;
        snprintf(offered + strlen(offered), sizeof offered - strlen(offered), "%s, ", name);
        if ((length == (int)strlen(name) && strncmp(word, name, (size_t)length) == 0) ||
            (length == 3 && strncmp(word, "all", 3) == 0))
            chosen |= 1U << i;
    }
    options->formats |= chosen;
    return chosen
               ? BRAZEN_OK
               : bz_fail(err, BRAZEN_BAD_ARGUMENT, "--save has '%.*s', but this model offers %sall",
                         length, word, offered);
}

brazen_status bz_choose_formats(const char *words, bool has_folder, bz_save_options *options,
                                brazen_error *err) {
    // Classes are printed, so nothing is written for them unasked.
    options->formats = words || (options->kind == BRAZEN_RESULT_CLASSES && !has_folder) ? 0 : USUAL;
    while (words) {
        const size_t length = strcspn(words, ",");
        BZ_TRY(add_format(words, (int)length, options, err));
        words = words[length] ? words + length + 1 : NULL;
    }
    return BRAZEN_OK;
}

brazen_status bz_save_prediction(bz_saver *saver, const bz_prediction *prediction,
                                 brazen_error *err) {
    const bz_save_options *options = saver->options;
    for (int i = 0; i < BZ_COUNT(formats); i++) {
        const unsigned usual = saver->video ? formats[i].usual_for_video : formats[i].usual_for;
        if (!(options->formats == USUAL ? usual >> options->kind & 1 : options->formats >> i & 1))
            continue;
        const brazen_status status = formats[i].save(saver, prediction, err);
        bz_arena_free(&saver->scratch);
        BZ_TRY(status);
    }
    saver->frame_count++;
    return BRAZEN_OK;
}

brazen_status bz_finish_saving(bz_saver *saver, brazen_error *err) {
    for (int i = 0; i < saver->files.count; i++) {
        const bz_saved *file = &saver->files.items[i];
        if (file->movie) BZ_TRY(saver->codecs->finish_movie(file->movie, err));
        if (!file->stack) continue;
        if (fseek(file->stack->stream, 0, SEEK_SET) == 0) // a failure stays for the commit to see
            bz_write_npy_header(file->stack->stream, file->layout.dtype, file->layout.shape);
        BZ_TRY(bz_commit_file(file->stack, err));
    }
    return BRAZEN_OK;
}

void bz_close_saver(bz_saver *saver) {
    for (int i = 0; i < saver->files.count; i++) {
        if (saver->files.items[i].movie) saver->codecs->close_movie(saver->files.items[i].movie);
        if (saver->files.items[i].stack) bz_abandon_file(saver->files.items[i].stack);
    }
    bz_arena_free(&saver->scratch);
    bz_arena_free(&saver->arena);
}
