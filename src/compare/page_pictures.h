// The pictures in a comparison's page.
#pragma once

#include "base/shape.h"

#include <stdio.h>

bool bz_is_image_output(brazen_shape shape);
// Writes three HTML figures of the batch's first picture: the result, the reference and their
// difference. False when memory runs out.
bool bz_write_figures(FILE *page, const brazen_tensor *result, const brazen_tensor *expected);
