// The sorted best of each chunk, which Top's helper has listed.
INLINE index listed_in(index chunk) { return min(LISTED, COLUMNS - chunk * CHUNK); }

// A step that is timed alone finds anything in its helper's place.
INLINE index place_listed(const Buffers &buffers, index row, index chunk, index position) {
    i64 place[1];
    read1(buffers, row * CHUNKS + chunk, position, place);
    return (index)min((u64)chunk * CHUNK + (u32)place[0], (u64)COLUMNS - 1);
}
