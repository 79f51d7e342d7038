// Loading plugins. They stay loaded, since any engine may hold on to their ops.
#include "base/custom_ops.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

brazen_status brazen_op_register(const brazen_custom_op *op, brazen_error *err) {
    return bz_register_custom_op(op, err);
}

brazen_status brazen_plugin_load(const char *path, brazen_error *err) {
    if (!path) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the plugin's path is NULL");
    char real[PATH_MAX]; // given a bare name, dlopen would search the system's folders
    if (!realpath(path, real))
        return bz_fail(err, BRAZEN_BAD_FILE, "cannot open the plugin '%s': %s", path,
                       strerror(errno));
    void *library = dlopen(real, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return bz_fail(err, BRAZEN_BAD_FILE, "cannot load the plugin '%s': %s", path, dlerror());
    __typeof__(brazen_plugin_ops) *list = dlsym(library, "brazen_plugin_ops");
    if (!list) {
        dlclose(library);
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "'%s' does not define brazen_plugin_ops, so it is not a Brazen plugin; one "
                       "for TensorRT has to be ported (docs/plugins.md)",
                       path);
    }
    for (const brazen_custom_op *op = list(); op && op->name; op++) {
        const brazen_status status = bz_register_custom_op(op, err);
        if (status != BRAZEN_OK) return bz_prefix(err, status, "the plugin '%s'", path);
    }
    return BRAZEN_OK;
}
