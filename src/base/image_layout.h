// How an input holds images. A layout is a word with a letter for each axis, such as "nhwc": n for
// the batch, t for frames, c for channels, h and w for the height and the width.
#pragma once

#include <brazen/runtime.h>

// The layout that a shape shows by where it has its channels: the usual one if it shows none, and
// NULL if the rank is not 3, 4 or 5. Sizes may be negative, for unknown.
const char *bz_image_layout(brazen_shape shape);

// Whether it has a picture's channels: three or, as three axes are more often a batch of sequences
// than a grey picture, with more axes one or an unknown number.
bool bz_looks_like_pictures(brazen_shape shape);

int bz_image_axis(const char *layout, char letter); // -1 when the layout has no such axis
// `shape` must have the layout's rank. An axis that the layout lacks has size 1.
int64_t bz_image_size(const char *layout, brazen_shape shape, char letter);
