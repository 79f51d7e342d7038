#include "measure/tensor_file.h"

#include "base/npy.h"
#include "import/checkpoint/checkpoint.h"

#include <minizip/unzip.h>
#include <string.h>

static brazen_status add_tensor(bz_arena *arena, bz_tensor_file *file, brazen_tensor tensor,
                                const char *name, brazen_error *err) {
    brazen_tensor *slot = BZ_PUSH(arena, &file->tensors);
    tensor.name = bz_strdup(arena, name);
    if (!slot || !tensor.name || !tensor.data) return bz_out_of_memory(err);
    *slot = tensor;
    return BRAZEN_OK;
}

// The name of the zip file's current entry without ".npy", or false if it does not end so.
static bool names_array(unzFile zip, char name[PATH_MAX], size_t *size) {
    unz_file_info64 info;
    if (unzGetCurrentFileInfo64(zip, &info, name, PATH_MAX, NULL, 0, NULL, 0) != UNZ_OK ||
        info.size_filename < 4 || info.size_filename >= PATH_MAX ||
        strcmp(name + info.size_filename - 4, ".npy") != 0)
        return false;
    name[info.size_filename - 4] = 0;
    *size = info.uncompressed_size;
    return true;
}

static brazen_status read_entry(unzFile zip, bz_arena *arena, bz_tensor_file *file,
                                brazen_error *err) {
    char name[PATH_MAX];
    size_t size, done = 0;
    if (!names_array(zip, name, &size)) return BRAZEN_OK;
    uint8_t *bytes = bz_alloc(arena, size, 1);
    if (!bytes) return bz_out_of_memory(err);
    int got = unzOpenCurrentFile(zip) == UNZ_OK;
    while (got > 0 && done < size) {
        got = unzReadCurrentFile(zip, bytes + done, size - done < INT_MAX ? size - done : INT_MAX);
        if (got > 0) done += (size_t)got;
    }
    if (unzCloseCurrentFile(zip) != UNZ_OK || done < size)
        return bz_fail(err, BRAZEN_BAD_FILE, "the array '%s' is damaged", name);
    brazen_tensor tensor;
    const brazen_status status = bz_parse_npy((bz_bytes){bytes, size}, arena, &tensor, err);
    if (status != BRAZEN_OK) return bz_prefix(err, status, "the array '%s'", name);
    return add_tensor(arena, file, tensor, name, err);
}

// NULL unless it is an .npz file.
static unzFile open_npz(const char *path) {
    char name[PATH_MAX];
    size_t size;
    unzFile zip = unzOpen64(path);
    if (zip && names_array(zip, name, &size)) return zip;
    if (zip) unzClose(zip);
    return NULL;
}

static brazen_status read_npz(unzFile zip, bz_arena *arena, bz_tensor_file *file,
                              brazen_error *err) {
    int next;
    do BZ_TRY(read_entry(zip, arena, file, err));
    while ((next = unzGoToNextFile(zip)) == UNZ_OK);
    return next == UNZ_END_OF_LIST_OF_FILE ? BRAZEN_OK
                                           : bz_fail(err, BRAZEN_BAD_FILE, "its index is damaged");
}

static brazen_status read_checkpoint(const char *path, bz_arena *arena, bz_tensor_file *file,
                                     brazen_error *err) {
    bz_checkpoint *checkpoint;
    BZ_TRY(bz_checkpoint_open(path, &checkpoint, err));
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < checkpoint->tensors.count && status == BRAZEN_OK; i++) {
        const bz_stored_tensor *stored = &checkpoint->tensors.items[i];
        brazen_tensor tensor;
        status = bz_checkpoint_read(checkpoint, stored, &tensor, err);
        if (status != BRAZEN_OK) break;
        const size_t bytes = brazen_tensor_bytes(&tensor);
        tensor.data = bz_copy(arena, bytes ? tensor.data : "", bytes);
        status = add_tensor(arena, file, tensor, stored->name, err);
    }
    for (int i = 0; i < checkpoint->files.count; i++)
        status = bz_unless_changed(checkpoint->files.items[i], status, err);
    bz_checkpoint_close(checkpoint);
    return status;
}

bool bz_is_tensor_file(const char *path) {
    bz_bytes bytes;
    if (bz_map_file(path, &bytes, NULL) != BRAZEN_OK) return false;
    const bool found = bz_is_npy(bytes) || bz_is_checkpoint(bytes);
    bz_unmap_file(&bytes);
    return found;
}

static brazen_status read_tensors(const char *path, bz_arena *arena, bz_tensor_file *out,
                                  brazen_error *err) {
    bz_bytes bytes;
    BZ_TRY(bz_map_file(path, &bytes, err));
    const bool is_npy = bz_is_npy(bytes);
    bz_unmap_file(&bytes);
    if (is_npy) {
        brazen_tensor tensor;
        BZ_TRY(bz_read_npy(path, arena, &tensor, err));
        return add_tensor(arena, out, tensor, "", err);
    }
    unzFile zip = open_npz(path);
    if (!zip) return read_checkpoint(path, arena, out, err);
    const brazen_status status = read_npz(zip, arena, out, err);
    unzClose(zip);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "'%s'", path);
}

brazen_status bz_read_tensor_file(const char *path, bz_arena *arena, bz_tensor_file *out,
                                  brazen_error *err) {
    *out = (bz_tensor_file){0};
    BZ_TRY(read_tensors(path, arena, out, err));
    if (!out->tensors.count) return bz_fail(err, BRAZEN_BAD_FILE, "'%s' holds no tensors", path);
    const char *first = out->tensors.items->name;
    out->is_positional =
        !*first || !strcmp(first, "arr_0") || (*first == '0' && (!first[1] || first[1] == '.'));
    return BRAZEN_OK;
}

const brazen_tensor *bz_tensor_in_file(const bz_tensor_file *file, const char *name) {
    static const char *const containers[] = {"", "inputs.", "outputs."};
    for (int k = 0; k < BZ_COUNT(containers); k++) {
        const size_t length = strlen(containers[k]);
        for (int i = 0; i < file->tensors.count; i++) {
            const char *own = file->tensors.items[i].name;
            if (strncmp(own, containers[k], length) == 0 && strcmp(own + length, name) == 0)
                return &file->tensors.items[i];
        }
    }
    return NULL;
}
