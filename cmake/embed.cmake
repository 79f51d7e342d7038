# cmake -DOUTPUT=file.c -DFILES=a.cu|b.cuh -P embed.cmake
# Writes the table that src/base/embedded.h declares.
string(REPLACE "|" ";" FILES "${FILES}")
set(rows "")
foreach(path IN LISTS FILES)
  get_filename_component(name "${path}" NAME)
  file(READ "${path}" hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  string(APPEND rows "    {\"${name}\", \"${escaped}\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"base/embedded.h\"\nconst bz_embedded_file bz_embedded_files[] = {\n${rows}    {0, 0}};\n")
