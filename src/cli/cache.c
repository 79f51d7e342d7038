// brazen cache: what the cache holds, and emptying it.
#include "base/file.h"
#include "base/size.h"
#include "cli/cli.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    int64_t files, bytes;
} usage;

static brazen_status visit(const char *path, bool clears, usage *out, brazen_error *err) {
    DIR *folder = opendir(path);
    int cause = folder ? 0 : errno;
    for (const struct dirent *entry; !cause && folder && (entry = readdir(folder));) {
        struct stat info;
        if (fstatat(dirfd(folder), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(info.st_mode))
            continue;
        if (clears && unlinkat(dirfd(folder), entry->d_name, 0) != 0) cause = errno;
        out->files++;
        out->bytes += info.st_size;
    }
    if (folder) closedir(folder);
    if (!cause) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_SYSTEM_ERROR, "cannot %s '%s': %s", clears ? "empty" : "read", path,
                   strerror(cause));
}

brazen_status bz_cache_command(bz_cli *cli, brazen_error *err) {
    static const char *const kinds[] = {"engines", "plans", "kernels", "timings"};
    const bool clears = cli->paths.count;
    if (clears && strcmp(*cli->paths.items, "clear") != 0)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "unexpected argument '%s': brazen cache [clear]",
                       *cli->paths.items);
    for (int i = 0; i < BZ_COUNT(kinds); i++) {
        char path[PATH_MAX];
        usage used = {0};
        BZ_TRY(bz_cache_path(kinds[i], "", path, err));
        BZ_TRY(visit(path, clears, &used, err));
        if (cli->json) {
            BZ_TRY(bz_print_json(json_pack("{ss so sI sI}", "kind", kinds[i], "path",
                                           bz_json_text(path), "files", (json_int_t)used.files,
                                           "bytes", (json_int_t)used.bytes),
                                 err));
            continue;
        }
        printf("%-8s%6lld files %10s %s ", kinds[i], (long long)used.files,
               bz_size_text((double)used.bytes).text, clears ? "removed from" : "in");
        bz_print_text(stdout, path);
        putchar('\n');
    }
    return BRAZEN_OK;
}
