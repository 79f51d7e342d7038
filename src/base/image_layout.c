#include "base/image_layout.h"

#include "base/error.h"

#include <string.h>

int bz_image_axis(const char *layout, char letter) {
    const char *found = strchr(layout, letter);
    return found ? (int)(found - layout) : -1;
}

int64_t bz_image_size(const char *layout, brazen_shape shape, char letter) {
    const int axis = bz_image_axis(layout, letter);
    return axis < 0 ? 1 : shape.dims[axis];
}

const char *bz_image_layout(brazen_shape shape) {
    // Both lists are in order of likelihood.
    static const char *const layouts[] = {"chw", "hwc", "nchw", "nhwc", "ncthw", "ntchw", "nthwc"};
    static const int channel_counts[] = {3, 1, 4, 2};
    const char *usual = NULL;
    for (int count = 0; count < BZ_COUNT(channel_counts); count++) {
        for (int i = 0; i < BZ_COUNT(layouts); i++) {
            if ((int)strlen(layouts[i]) != shape.rank) continue;
            if (bz_image_size(layouts[i], shape, 'c') == channel_counts[count]) return layouts[i];
            if (!usual) usual = layouts[i];
        }
    }
    return usual;
}

bool bz_looks_like_pictures(brazen_shape shape) {
    const char *layout = bz_image_layout(shape);
    const int64_t channels = layout ? bz_image_size(layout, shape, 'c') : 0;
    return channels == 3 || (shape.rank > 3 && (channels == 1 || channels < 0));
}
