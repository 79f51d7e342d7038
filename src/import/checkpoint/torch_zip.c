// What torch.save has written since PyTorch 1.6: a zip archive of a pickle and its storages.
#include "base/number.h"
#include "base/threads.h"
#include "import/checkpoint/formats.h"

#include <minizip/unzip.h>
#include <stdatomic.h>
#include <string.h>
#include <zlib.h>

enum { MAX_DEFLATE_RATIO = 1032, CHUNK = 1 << 24 };

typedef struct {
    bz_bytes bytes; // in the mapped file
    uLong checksum;
} stored_entry;

typedef struct {
    bz_checkpoint *checkpoint;
    bz_bytes file;
    unzFile zip;
    brazen_error *err;
    bz_bytes pickle;
    bz_torch_records records;
    BZ_LIST(stored_entry) unchecked;
    uint64_t inflated, unchecked_bytes;
    atomic_bool is_damaged;
} archive;

static brazen_status damaged(archive *a) {
    return bz_fail(a->err, BRAZEN_BAD_FILE,
                   "its zip archive is damaged or cut short; copy or download it again");
}

// PyTorch stores its records as they are, but a file may have been zipped again.
static brazen_status inflate_entry(archive *a, uint64_t size, bz_bytes *out) {
    if (size > (uint64_t)a->file.size * MAX_DEFLATE_RATIO - a->inflated) return damaged(a);
    a->inflated += size;
    a->checkpoint->copy_allowance += size;
    uint8_t *data = bz_alloc(&a->checkpoint->arena, size, 1);
    if (!data) return bz_out_of_memory(a->err);
    for (uint64_t done = 0; done < size;) {
        const int count = unzReadCurrentFile(a->zip, data + done,
                                             (unsigned)bz_min((int64_t)(size - done), CHUNK));
        if (count <= 0) return damaged(a);
        done += (uint64_t)count;
    }
    *out = (bz_bytes){data, size};
    return BRAZEN_OK;
}

static brazen_status check_later(archive *a, bz_bytes bytes, uLong checksum) {
    if (bytes.size > a->file.size - a->unchecked_bytes) return damaged(a); // entries that overlap
    a->unchecked_bytes += bytes.size;
    stored_entry *slot = BZ_PUSH(&a->checkpoint->arena, &a->unchecked);
    if (!slot) return bz_out_of_memory(a->err);
    *slot = (stored_entry){bytes, checksum};
    return BRAZEN_OK;
}

// Pages are dropped on the way, so that an optimiser's state never fills memory.
static bool is_whole(const stored_entry *entry) {
    uLong checksum = 0;
    for (size_t done = 0; done < entry->bytes.size; done += CHUNK) {
        const bz_bytes part = {entry->bytes.data + done,
                               (size_t)bz_min((int64_t)(entry->bytes.size - done), CHUNK)};
        checksum = crc32_z(checksum, part.data, part.size);
        bz_drop_pages(part);
    }
    return checksum == entry->checksum;
}

static void check_entry(void *job, int64_t index) {
    archive *a = job;
    if (!a->is_damaged && !is_whole(&a->unchecked.items[index])) a->is_damaged = true;
}

static brazen_status check_entries(archive *a) {
    bz_parallel_for(bz_threads_if(a->unchecked_bytes > CHUNK), a->unchecked.count, check_entry, a);
    bz_drop_pages(a->file);
    return a->is_damaged ? damaged(a) : BRAZEN_OK;
}

static brazen_status read_entry(archive *a, const unz_file_info64 *info, bz_bytes *out) {
    if (info->flag & 1) return bz_fail(a->err, BRAZEN_BAD_FILE, "its zip archive is encrypted");
    if (unzOpenCurrentFile(a->zip) != UNZ_OK) return damaged(a);
    if (info->compression_method != 0) {
        BZ_TRY(inflate_entry(a, info->uncompressed_size, out));
    } else {
        bz_bytes rest = a->file, before;
        BZ_TRY(bz_take_bytes(&rest, unzGetCurrentFileZStreamPos64(a->zip), &before, a->err));
        BZ_TRY(bz_take_bytes(&rest, info->uncompressed_size, out, a->err));
        if (info->crc) BZ_TRY(check_later(a, *out, info->crc)); // PyTorch may write none
    }
    return unzCloseCurrentFile(a->zip) == UNZ_OK ? BRAZEN_OK : damaged(a);
}

static brazen_status read_record(archive *a) {
    char path[1024] = "";
    unz_file_info64 info;
    if (unzGetCurrentFileInfo64(a->zip, &info, path, sizeof path - 1, NULL, 0, NULL, 0) != UNZ_OK)
        return damaged(a);
    const char *slash = strchr(path, '/'); // the top folder may have any name
    const char *record = slash ? slash + 1 : "";
    if (strcmp(record, "constants.pkl") == 0)
        return bz_fail(a->err, BRAZEN_UNSUPPORTED,
                       "it is a TorchScript program; save the model's state_dict() with "
                       "torch.save, or export it to ONNX");
    if (strcmp(record, "data.pkl") == 0) return read_entry(a, &info, &a->pickle);
    if (strcmp(record, "byteorder") == 0) {
        bz_bytes order;
        BZ_TRY(read_entry(a, &info, &order));
        a->records.big_endian = order.size == 3 && memcmp(order.data, "big", 3) == 0;
    } else if (strncmp(record, "data/", 5) == 0) {
        bz_arena *arena = &a->checkpoint->arena;
        const char *key = bz_strdup(arena, record + 5);
        bz_bytes *storage = BZ_NEW(arena, bz_bytes, 1);
        if (!key || !storage || !bz_dict_set(arena, &a->records.storages, key, storage))
            return bz_out_of_memory(a->err);
        return read_entry(a, &info, storage);
    }
    return BRAZEN_OK;
}

static brazen_status read_records(archive *a) {
    int result = unzGoToFirstFile(a->zip);
    for (; result == UNZ_OK; result = unzGoToNextFile(a->zip)) BZ_TRY(read_record(a));
    return result == UNZ_END_OF_LIST_OF_FILE ? check_entries(a) : damaged(a);
}

brazen_status bz_read_torch_zip(bz_checkpoint *checkpoint, const char *path, bz_bytes file,
                                brazen_error *err) {
    archive a = {.checkpoint = checkpoint, .file = file, .zip = unzOpen64(path), .err = err};
    if (!a.zip) return damaged(&a);
    const brazen_status status = read_records(&a);
    unzClose(a.zip);
    BZ_TRY(status);
    if (!a.pickle.data)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it is a zip archive that torch.save did not write; if a model is packed "
                       "inside, unpack it first");
    bz_pickled *root;
    BZ_TRY(bz_unpickle(&checkpoint->arena, &a.pickle, &root, NULL, err));
    return bz_collect_tensors(checkpoint, root, &a.records, err);
}
