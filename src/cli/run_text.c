#include "cli/run_text.h"

#include "base/file.h"

#include <iconv.h>
#include <string.h>

// NULL when the bytes are not in that encoding, or hold a zero, as no text does.
static char *decode(bz_bytes file, const char *encoding, char *room, size_t room_size) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) return NULL;
    char *from = (char *)file.data, *end = room;
    const bool whole = iconv(converter, &from, &file.size, &end, &room_size) != (size_t)-1;
    iconv_close(converter);
    *end = 0;
    return whole && room + strlen(room) == end ? room : NULL;
}

brazen_status bz_read_text(const char *path, bz_arena *arena, char **out, brazen_error *err) {
    bz_bytes file;
    BZ_TRY(bz_map_file(path, &file, err));
    const bool is_wide = file.size >= 2 && (memcmp(file.data, "\xFF\xFE", 2) == 0 ||
                                            memcmp(file.data, "\xFE\xFF", 2) == 0);
    const size_t size = 3 * file.size;
    char *room = bz_alloc(arena, size + 1, 1);
    *out = room ? decode(file, is_wide ? "UTF-16" : "UTF-8", room, size) : NULL;
    if (room && !*out && !is_wide) *out = decode(file, "WINDOWS-1252", room, size);
    bz_unmap_file(&file);
    if (!room) return bz_out_of_memory(err);
    if (!*out) return bz_fail(err, BRAZEN_BAD_FILE, "'%s' is not text; save it as UTF-8", path);
    if (strncmp(*out, "\xEF\xBB\xBF", 3) == 0) *out += 3;
    return BRAZEN_OK;
}

static brazen_status add_label(bz_arena *arena, bz_words *labels, const char *text, size_t length,
                               brazen_error *err) {
    const char **label = BZ_PUSH(arena, labels);
    if (label) *label = bz_copy(arena, text, length);
    return label && *label ? BRAZEN_OK : bz_out_of_memory(err);
}

// A blank line between names keeps its place, so that the later ones keep their classes.
static brazen_status labels_from_lines(const char *text, bz_arena *arena, bz_words *out,
                                       brazen_error *err) {
    while (text[strspn(text, " \t\r\n")]) {
        text += strspn(text, " \t");
        const char *end = text + strcspn(text, "\r\n"), *last = end;
        while (last > text && (last[-1] == ' ' || last[-1] == '\t')) last--;
        BZ_TRY(add_label(arena, out, text, (size_t)(last - text), err));
        text = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != 0);
    }
    return BRAZEN_OK;
}

static brazen_status labels_from_json(const json_t *json, bz_arena *arena, bz_words *out,
                                      brazen_error *err) {
    if (json_object_get(json, "id2label")) json = json_object_get(json, "id2label");
    for (size_t i = 0; i < json_array_size(json) + json_object_size(json); i++) {
        char key[24];
        snprintf(key, sizeof key, "%zu", i);
        const json_t *name =
            json_is_array(json) ? json_array_get(json, i) : json_object_get(json, key);
        // Keras's ImageNet index has ["n01440764", "tench"].
        if (json_is_array(name)) name = json_array_get(name, json_array_size(name) - 1);
        if (!json_is_string(name))
            return bz_fail(err, BRAZEN_BAD_FILE,
                           "class %zu has no name; expected a list of names, or an object with "
                           "the keys \"0\", \"1\", ...",
                           i);
        BZ_TRY(add_label(arena, out, json_string_value(name), json_string_length(name), err));
    }
    return BRAZEN_OK;
}

static brazen_status parse_labels(const char *path, const char *text, bz_arena *arena,
                                  bz_words *out, brazen_error *err) {
    const char *start = text + strspn(text, " \t\r\n");
    if (strncmp(start, "```", 3) == 0)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it starts with a Markdown fence; delete the ``` lines");
    const char *extension = strrchr(path, '.');
    const bool is_json = (extension && strcasecmp(extension, ".json") == 0) || *start == '{' ||
                         (*start == '[' && strchr("\"[]", start[1 + strspn(start + 1, " \t\r\n")]));
    if (!is_json) return labels_from_lines(text, arena, out, err);
    json_error_t problem;
    json_t *json = json_loads(text, 0, &problem);
    if (!json)
        return bz_fail(err, BRAZEN_BAD_FILE, "line %d is not JSON: %s", problem.line, problem.text);
    const brazen_status status = labels_from_json(json, arena, out, err);
    json_decref(json);
    return status;
}

brazen_status bz_read_labels(const char *path, bz_arena *arena, bz_words *out, brazen_error *err) {
    char *text = NULL;
    BZ_TRY(bz_read_text(path, arena, &text, err));
    brazen_status status = parse_labels(path, text, arena, out, err);
    if (status == BRAZEN_OK && !out->count) status = bz_fail(err, BRAZEN_BAD_FILE, "it is empty");
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the label file '%s'", path);
}
