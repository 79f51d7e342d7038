#include "base/shape.h"
#include "graph/source.h"
#include "import/checkpoint/formats.h"

#include <stdlib.h>
#include <string.h>

// Expanded and overlapping views may be larger than their file, but not without end.
enum { SPARE_COPY_BYTES = 1 << 26, COPIES_PER_FILE = 4 };

typedef enum { UNKNOWN, TORCH_ZIP, TORCH_TAR, PICKLES, SAFETENSORS, LFS_POINTER } format;

static bool has_at(bz_bytes file, size_t offset, const char *bytes, size_t size) {
    return file.size >= offset + size && memcmp(file.data + offset, bytes, size) == 0;
}

static format format_of(bz_bytes file) {
    // First, since the length of its header can look like the start of a pickle.
    if (has_at(file, 4, "\0\0\0\0{", 5)) return SAFETENSORS;
    if (has_at(file, 0, "PK\3\4", 4)) return TORCH_ZIP;
    if (file.size > 2 && file.data[0] == 0x80 && file.data[1] >= 2 && file.data[1] <= 5)
        return PICKLES;
    if (has_at(file, 257, "ustar\0", 6) || has_at(file, 257, "ustar  \0", 8)) return TORCH_TAR;
    if (has_at(file, 0, "version https://git-lfs", 23)) return LFS_POINTER;
    return UNKNOWN;
}

bool bz_is_checkpoint(bz_bytes file) {
    return format_of(file) != UNKNOWN || bz_is_shard_index(file);
}

static brazen_status map(bz_checkpoint *checkpoint, const char *path, bz_bytes *out,
                         brazen_error *err) {
    bz_bytes *file = BZ_PUSH(&checkpoint->arena, &checkpoint->files);
    if (!file) return bz_out_of_memory(err);
    BZ_TRY(bz_map_file(path, file, err));
    checkpoint->copy_allowance += COPIES_PER_FILE * file->size;
    *out = *file;
    return BRAZEN_OK;
}

static brazen_status read_format(bz_checkpoint *checkpoint, const char *path, bz_bytes file,
                                 brazen_error *err) {
    switch (format_of(file)) {
    case SAFETENSORS: return bz_read_safetensors(checkpoint, file, err);
    case TORCH_ZIP: return bz_read_torch_zip(checkpoint, path, file, err);
    case TORCH_TAR: return bz_read_torch_tar(checkpoint, file, err);
    case PICKLES: return bz_read_pickles(checkpoint, file, err);
    case LFS_POINTER:
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it is a Git LFS pointer, not the weights; run `git lfs pull` beside it");
    default:
        return bz_fail(err, BRAZEN_BAD_FILE, "it is %s",
                       file.size ? "neither a safetensors file nor one from torch.save" : "empty");
    }
}

static brazen_status read_file(bz_checkpoint *checkpoint, const char *path, bz_bytes file,
                               brazen_error *err) {
    const brazen_status status = read_format(checkpoint, path, file, err);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "'%s'", path);
}

static brazen_status read_files(bz_checkpoint *checkpoint, const char *path, brazen_error *err) {
    bz_bytes file;
    BZ_TRY(map(checkpoint, path, &file, err));
    if (format_of(file) != UNKNOWN || !bz_is_shard_index(file))
        return read_file(checkpoint, path, file, err);
    bz_file_names shards = {0};
    BZ_TRY(bz_shard_names(path, &checkpoint->arena, &shards, err));
    for (int i = 0; i < shards.count; i++) {
        const char *shard = bz_sibling_path(&checkpoint->arena, path, shards.items[i]);
        if (!shard) return bz_out_of_memory(err);
        BZ_TRY(map(checkpoint, shard, &file, err));
        BZ_TRY(read_file(checkpoint, shard, file, err));
    }
    return BRAZEN_OK;
}

brazen_status bz_checkpoint_open(const char *path, bz_checkpoint **out, brazen_error *err) {
    *out = NULL;
    bz_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (!checkpoint) return bz_out_of_memory(err);
    checkpoint->copy_allowance = SPARE_COPY_BYTES;
    const brazen_status status = read_files(checkpoint, path, err);
    if (status == BRAZEN_OK) *out = checkpoint;
    else bz_checkpoint_close(checkpoint);
    return status;
}

void bz_checkpoint_close(bz_checkpoint *checkpoint) {
    if (!checkpoint) return;
    for (int i = 0; i < checkpoint->files.count; i++) bz_unmap_file(&checkpoint->files.items[i]);
    bz_arena_free(&checkpoint->arena);
    free(checkpoint);
}

static void release(void *checkpoint) { bz_checkpoint_close(checkpoint); }

void bz_give_checkpoint(bz_checkpoint *checkpoint, brazen_graph *graph) {
    for (int i = 0; graph && i < checkpoint->files.count; i++)
        bz_add_source_file(graph, checkpoint->files.items[i]);
    brazen_graph_keep(graph, release, checkpoint);
}
