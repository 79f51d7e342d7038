int bz_placeholder;
