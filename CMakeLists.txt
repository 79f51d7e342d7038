cmake_minimum_required(VERSION 3.25)
project(brazen VERSION 0.1.0 LANGUAGES C)

option(BRAZEN_TESTS "Build the tests and the examples" ON)
option(BRAZEN_SANITIZE "Build with ASan and UBSan" OFF)
option(BRAZEN_LIBFUZZER "Link the fuzz targets with libFuzzer" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wmissing-prototypes -Wno-missing-field-initializers
                    -Wno-format-truncation -fno-math-errno -fopenmp-simd)
# Threads and signal handlers run a library's code for as long as the process lives.
add_link_options(LINKER:-z,nodelete)
if(BRAZEN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(runtime_needs REQUIRED IMPORTED_TARGET jansson libxxhash zlib cminpack)
pkg_check_modules(builder_needs REQUIRED IMPORTED_TARGET minizip libcurl libcrypto)
pkg_check_modules(photo_needs REQUIRED IMPORTED_TARGET vips>=8.12 libjpeg libtiff-4)
pkg_check_modules(video_needs REQUIRED IMPORTED_TARGET libavformat>=58.76 libavcodec libavdevice
                  libavfilter libavutil libswscale) # FFmpeg 4.4
find_library(nanopb protobuf-nanopb REQUIRED)

# Every C file in a part's folders belongs to it. A file's suffix may name an instruction set.
function(list_sources result)
  list(TRANSFORM ARGN APPEND "/*.c")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    list(FILTER files EXCLUDE REGEX "_neon\\.c$")
  else()
    list(FILTER files EXCLUDE REGEX "_avx[0-9a-z]+\\.c$")
  endif()
  foreach(file IN LISTS files)
    if(file MATCHES "_avx2\\.c$")
      set_source_files_properties(${file} PROPERTIES COMPILE_OPTIONS "-march=x86-64-v3")
    elseif(file MATCHES "_avx512\\.c$")
      set_source_files_properties(${file} PROPERTIES COMPILE_OPTIONS "-march=x86-64-v4")
    endif()
  endforeach()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

function(add_part name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PUBLIC include src)
  target_link_libraries(${name} PUBLIC PkgConfig::runtime_needs Threads::Threads m)
endfunction()

list_sources(files src/base)
add_part(base_part ${files})

# runtime_only.c stands in for the compiler in the library that has none.
list_sources(files src/runtime src/vision)
list(FILTER files EXCLUDE REGEX "/runtime_only\\.c$")
add_part(runtime_part ${files})
file(GLOB runtime_only CONFIGURE_DEPENDS src/runtime/runtime_only.c)

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/*.cu src/*.cuh)
list(JOIN cuda_sources "|" cuda_source_list)
add_custom_command(
  OUTPUT embedded.c DEPENDS ${cuda_sources} cmake/embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded.c "-DFILES=${cuda_source_list}"
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
list_sources(files src/graph src/import src/models src/passes src/compile src/export
             src/measure src/precision src/api src/compare)
add_part(builder_part ${files} embedded.c)
target_link_libraries(builder_part PUBLIC PkgConfig::builder_needs ${nanopb})

add_library(brazen-runtime SHARED ${runtime_only})
target_link_libraries(brazen-runtime PRIVATE base_part runtime_part)
add_library(brazen SHARED)
target_link_libraries(brazen PRIVATE base_part runtime_part builder_part)
foreach(library brazen brazen-runtime)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_options(${library} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${library} PROPERTIES SOVERSION 0)
endforeach()

# libvips and FFmpeg are slow to load, so each is in a module that is opened on first use.
list_sources(files src/media/codecs/photo)
add_library(brazen-media MODULE ${files} src/media/codecs/upright.c)
target_link_libraries(brazen-media PRIVATE base_part PkgConfig::photo_needs)
list_sources(files src/media/codecs/video)
add_library(brazen-video MODULE ${files} src/media/codecs/upright.c)
target_link_libraries(brazen-video PRIVATE base_part PkgConfig::video_needs)
add_dependencies(brazen-media brazen-video)

list_sources(files src/cli src/media)
list(FILTER files EXCLUDE REGEX "/src/media/codecs/")
add_executable(brazen-cli ${files})
target_link_libraries(brazen-cli PRIVATE brazen base_part)
set_target_properties(brazen-cli PROPERTIES OUTPUT_NAME brazen)
add_custom_command(TARGET brazen-cli POST_BUILD BYPRODUCTS brazen.1 VERBATIM
                   COMMAND ${PROJECT_SOURCE_DIR}/cmake/man-page $<TARGET_FILE:brazen-cli> brazen.1)

list_sources(files integrations/triton)
add_library(triton_brazen MODULE ${files})
target_link_libraries(triton_brazen PRIVATE brazen base_part)

# The command needs no Python, so the package is built only where Python's headers are.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  add_subdirectory(python)
endif()

include(cmake/install.cmake)
if(BRAZEN_TESTS)
  include(cmake/tests.cmake)
endif()
