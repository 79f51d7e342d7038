// The formats that show boxes and segments.
#pragma once

#include "cli/run_save.h"

bz_save_function bz_save_boxes, bz_save_instances, bz_save_segments, bz_save_overlay;
