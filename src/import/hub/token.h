// The token that requests to the hub carry.
#pragma once

#include "import/hub/hub.h"

// NULL for none. `home` is HF_HOME, and may be NULL. The token of a browser login is renewed when
// it is about to expire, and stored for the Python client too.
const char *bz_find_token(const bz_repository *repository, const char *home);
