#include "cli/run_save.h"

#include "base/npy.h"
#include "base/shape.h"
#include "base/words.h"
#include "cli/run_tensors.h"
#include "media/frames.h"

#include <string.h>
#include <unistd.h>

// ---- Which formats ----

brazen_status bz_choose_formats(const char *words, bool has_folder, bz_save_options *options,
                                brazen_error *err) {
    options->words = words;
    // Classes are printed, so nothing is written for them unasked.
    options->saves_nothing = options->kind == BRAZEN_RESULT_CLASSES && !words && !has_folder;
    char offered[128] = "";
    for (const bz_format_row *format = bz_formats; format->word; format++)
        if (format->kinds >> options->kind & 1 && !bz_has_word(offered, format->word))
            snprintf(offered + strlen(offered), sizeof offered - strlen(offered), "%s, ",
                     format->word);
    snprintf(offered + strlen(offered), sizeof offered - strlen(offered), "all");
    while (words) {
        const int length = (int)strcspn(words, ",");
        char word[32];
        snprintf(word, sizeof word, "%.*s", length, words);
        if (!bz_has_word(offered, word))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "--save has '%.*s', but this model offers %s",
                           length, words, offered);
        words = words[length] ? words + length + 1 : NULL;
    }
    return BRAZEN_OK;
}

static bool is_chosen(const bz_saver *saver, const bz_format_row *format) {
    const bz_save_options *options = saver->options;
    if (options->saves_nothing || !(format->kinds >> options->kind & 1)) return false;
    if (options->words)
        return bz_has_word(options->words, format->word) || bz_has_word(options->words, "all");
    const unsigned usual = saver->source.is_video ? format->usual_for_video : format->usual_for;
    return usual >> options->kind & 1;
}

static brazen_status for_each_result(bz_saver *saver, bz_format_row format, const bz_item *item,
                                     bz_save_function *work, bz_arena *arena, brazen_error *err) {
    int count = 0;
    const brazen_tensor *results = brazen_prediction_results(item->prediction, &count);
    const char **names = bz_tensor_file_names(arena, results, count);
    if (!names) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        format.name = names[i];
        if (!format.is_picture || bz_is_showable(&results[i]))
            BZ_TRY(work(saver, &format, item, &results[i], err));
    }
    return BRAZEN_OK;
}

// Does `work`, or for NULL the format's own, for each file that a prediction gives.
static brazen_status for_each_file(bz_saver *saver, const bz_item *item, bz_save_function *work,
                                   brazen_error *err) {
    for (const bz_format_row *format = bz_formats; format->word; format++) {
        const brazen_tensor *needed =
            format->needs ? brazen_prediction_find(item->prediction, format->needs) : NULL;
        if (!is_chosen(saver, format) || (format->needs && !needed)) continue;
        bz_save_function *chosen = work ? work : format->save;
        bz_arena names = {0};
        const brazen_status status =
            format->name ? chosen(saver, format, item, needed, err)
                         : for_each_result(saver, *format, item, chosen, &names, err);
        bz_arena_free(&names);
        bz_arena_free(&saver->scratch);
        BZ_TRY(status);
    }
    return BRAZEN_OK;
}

// ---- Names ----

typedef enum { WHOLE_FILE, MOVIE, ROWS, FRAMES } file_form;

static file_form form_of(const bz_saver *saver, const bz_format_row *format) {
    const bz_input *source = &saver->source;
    if (!source->is_video) return WHOLE_FILE;
    if (format->is_picture) return source->info.is_paged ? FRAMES : MOVIE;
    const brazen_result_kind kind = saver->options->kind;
    const bool follows_size = kind != BRAZEN_RESULT_CLASSES && kind != BRAZEN_RESULT_EMBEDDING;
    const bool follows_content = kind == BRAZEN_RESULT_BOXES || kind == BRAZEN_RESULT_SEGMENTS;
    const bool keeps_shape = !follows_content && !(follows_size && source->info.sizes_differ);
    return keeps_shape && strcmp(format->extension, "npy") == 0 ? ROWS : FRAMES;
}

// The file's name within the output folder, and the key that ends it. NULL when out of memory.
static const char *name_file(bz_saver *saver, const bz_format_row *format, const char **key) {
    const file_form form = form_of(saver, format);
    // A model's own names could make two inputs' files meet, so those get a folder for each input.
    const char separator = saver->options->kind == BRAZEN_RESULT_TENSORS ? '/' : '_';
    const char *name =
        bz_format(&saver->scratch, "%s%c%s.%s%s", saver->input->stem, separator, format->name,
                  form == MOVIE ? "mp4" : format->extension, form == FRAMES ? ".frames" : "");
    if (key) *key = name ? name + strlen(saver->input->stem) + 1 : NULL;
    return name;
}

// ---- Checking before anything is written ----

static brazen_status check_file(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                                const brazen_tensor *result, brazen_error *err) {
    (void)item, (void)result;
    const char *name = name_file(saver, format, NULL);
    if (!name) return bz_out_of_memory(err);
    return bz_check_replaceable(&saver->options->folder, name, saver->origin, err);
}

static brazen_status check_files(bz_saver *saver, bz_input source, const bz_item *example,
                                 brazen_error *err) {
    saver->source = source;
    if (!saver->origin && !saver->input->is_nameless) {
        saver->origin = bz_origin_of(&saver->arena, saver->input->path);
        if (saver->origin && saver->input->second) {
            const char *second = bz_origin_of(&saver->arena, saver->input->second);
            saver->origin =
                second ? bz_format(&saver->arena, "%s\n%s", saver->origin, second) : NULL;
        }
        if (!saver->origin) return bz_out_of_memory(err);
    }
    return for_each_file(saver, example, check_file, err);
}

// Only a file's content tells which names its results have, so it is opened if any of them clashes.
static brazen_status check_input(bz_saver *saver, const bz_item *example, bool takes_clips,
                                 brazen_error *err) {
    if (saver->input->is_nameless) return BRAZEN_OK; // it is checked as its first frame arrives
    if (takes_clips) return check_files(saver, (bz_input){0}, example, err);
    const bz_input pages = {.is_video = true, .info = {.is_paged = true, .sizes_differ = true}};
    if (check_files(saver, (bz_input){0}, example, NULL) == BRAZEN_OK &&
        check_files(saver, (bz_input){.is_video = true}, example, NULL) == BRAZEN_OK &&
        check_files(saver, pages, example, NULL) == BRAZEN_OK)
        return BRAZEN_OK;
    bz_frames frames;
    const bool is_readable = bz_open_frames(saver->input->path, &frames, NULL) == BRAZEN_OK;
    const bz_input source = {.is_video = frames.is_video, .info = frames.info};
    bz_close_frames(&frames);
    return is_readable ? check_files(saver, source, example, err) : BRAZEN_OK;
}

brazen_status bz_check_all_results(const bz_save_options *options, const bz_run_inputs *inputs,
                                   const bz_item *example, bool takes_clips, brazen_error *err) {
    for (int i = 0; i < inputs->count && !options->folder.is_new; i++) {
        bz_saver saver = {options, &inputs->items[i]};
        const brazen_status status = check_input(&saver, example, takes_clips, err);
        bz_close_saver(&saver);
        if (status != BRAZEN_OK) return bz_prefix(err, status, "'%s'", inputs->items[i].name);
    }
    return BRAZEN_OK;
}

// ---- Writing ----

// A video's frames share it.
static brazen_status find_file(bz_saver *saver, const bz_format_row *format, bz_output **out,
                               brazen_error *err) {
    const char *key = NULL, *name = name_file(saver, format, &key);
    if (!name) return bz_out_of_memory(err);
    for (int i = 0; i < saver->files.count; i++) {
        *out = &saver->files.items[i].output;
        if (strcmp(saver->files.items[i].key, key) == 0) return BRAZEN_OK;
    }
    key = bz_strdup(&saver->arena, key);
    bz_saved *file = key ? BZ_PUSH(&saver->arena, &saver->files) : NULL;
    if (!file) return bz_out_of_memory(err);
    file->key = key;
    *out = &file->output;
    return bz_open_output(&saver->options->folder, name, saver->origin, &saver->arena, *out, err);
}

brazen_status bz_result_path(bz_saver *saver, const bz_format_row *format, bz_frame_time frame,
                             const char **out, brazen_error *err) {
    bz_output *output = NULL;
    BZ_TRY(find_file(saver, format, &output, err));
    *out = output->path;
    if (form_of(saver, format) == WHOLE_FILE) return BRAZEN_OK;
    const char *folder = NULL;
    BZ_TRY(bz_frames_folder(output, saver->source.is_live, &folder, err));
    *out = bz_format(&saver->scratch, "%s/%06lld.%s", folder, (long long)frame.index,
                     format->extension);
    return *out ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_save_image(bz_saver *saver, const bz_format_row *format, bz_frame_time frame,
                            const brazen_tensor *image, brazen_error *err) {
    if (form_of(saver, format) != MOVIE) {
        const char *path = NULL;
        BZ_TRY(bz_result_path(saver, format, frame, &path, err));
        return bz_write_image(path, image, err);
    }
    brazen_tensor rgb = *image;
    if (image->shape.rank == 2) {
        BZ_TRY(bz_new_image(saver, BRAZEN_U8,
                            BZ_SHAPE(image->shape.dims[0], image->shape.dims[1], 3), &rgb, err));
        for (size_t i = 0, count = brazen_tensor_bytes(&rgb); i < count; i++)
            ((uint8_t *)rgb.data)[i] = ((const uint8_t *)image->data)[i / 3];
    }
    bz_output *output = NULL;
    BZ_TRY(find_file(saver, format, &output, err));
    return bz_add_movie_frame_to(output, &rgb, saver->source.info.frames_per_second, frame.seconds,
                                 err);
}

brazen_status bz_save_array(bz_saver *saver, const bz_format_row *format, const bz_item *item,
                            const brazen_tensor *array, brazen_error *err) {
    if (form_of(saver, format) != ROWS) {
        const char *path = NULL;
        BZ_TRY(bz_result_path(saver, format, bz_time_of(item), &path, err));
        return bz_write_npy(path, array, err);
    }
    bz_output *output = NULL;
    BZ_TRY(find_file(saver, format, &output, err));
    return bz_add_row(output, array, err);
}

bool bz_has_old_result(bz_saver *saver, const bz_format_row *format) {
    const char *name = name_file(saver, format, NULL);
    return name && saver->origin &&
           bz_is_own_result(&saver->options->folder.provenance, name, saver->origin);
}

brazen_status bz_drop_old_result(bz_saver *saver, const bz_format_row *format, brazen_error *err) {
    const bz_output_folder *folder = &saver->options->folder;
    const char *name = name_file(saver, format, NULL);
    const char *path = name ? bz_format(&saver->scratch, "%s/%s", folder->path, name) : NULL;
    if (!path) return bz_out_of_memory(err);
    if (form_of(saver, format) == WHOLE_FILE &&
        bz_is_own_result(&folder->provenance, name, saver->origin))
        unlink(path);
    return BRAZEN_OK;
}

brazen_status bz_new_image(bz_saver *saver, brazen_dtype dtype, brazen_shape shape,
                           brazen_tensor *out, brazen_error *err) {
    *out = (brazen_tensor){.dtype = dtype, .shape = shape};
    out->data = bz_alloc(&saver->scratch, brazen_tensor_bytes(out), 1);
    return out->data ? BRAZEN_OK : bz_out_of_memory(err);
}

brazen_status bz_save_item(bz_saver *saver, const bz_item *item, brazen_error *err) {
    if (!saver->frame_count) BZ_TRY(check_files(saver, *item->input, item, err));
    BZ_TRY(for_each_file(saver, item, NULL, err));
    saver->frame_count++;
    return BRAZEN_OK;
}

brazen_status bz_finish_saving(bz_saver *saver, brazen_error *err) {
    BZ_TRY(bz_write_held_depth(saver, err));
    for (int i = 0; i < saver->files.count; i++)
        BZ_TRY(bz_commit_output(&saver->files.items[i].output, err));
    return BRAZEN_OK;
}

void bz_close_saver(bz_saver *saver) {
    for (int i = 0; i < saver->files.count; i++) bz_close_output(&saver->files.items[i].output);
    bz_arena_free(&saver->typesetter.arena);
    bz_close_depth_scale(&saver->colour_scale);
    bz_close_depth_scale(&saver->level_scale);
    bz_arena_free(&saver->scratch);
    bz_arena_free(&saver->arena);
}
