cmake_minimum_required(VERSION 3.22)
project(brazen VERSION 0.2.0 LANGUAGES C)

include(CMakeDependentOption)
option(BRAZEN_BUILDER "Build libbrazen, the command and the rest, not the runtime alone" ON)
cmake_dependent_option(BRAZEN_HUB "Download models, with libcurl" ON BRAZEN_BUILDER OFF)
cmake_dependent_option(BRAZEN_MEDIA "Read and write photos, with libvips" ON BRAZEN_BUILDER OFF)
cmake_dependent_option(BRAZEN_VIDEO "Read and write videos, with FFmpeg" ON BRAZEN_MEDIA OFF)
cmake_dependent_option(BRAZEN_TESTS "Build the tests and the examples" ON BRAZEN_BUILDER OFF)
set(BRAZEN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
option(BRAZEN_LIBFUZZER "Link the fuzz targets with libFuzzer" OFF)

# The minimum versions here and below are Ubuntu 22.04's.
if(NOT (CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 11 OR
        CMAKE_C_COMPILER_ID STREQUAL Clang AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 14))
  message(FATAL_ERROR "Brazen needs GCC 11 or Clang 14, or later")
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wmissing-prototypes -Wno-missing-field-initializers
                    $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation> -fno-math-errno -fopenmp-simd)
# Threads and signal handlers run a library's code for as long as the process lives.
add_link_options(LINKER:-z,nodelete)
if(BRAZEN_SANITIZE)
  add_compile_options(-fsanitize=${BRAZEN_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${BRAZEN_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(runtime_needs REQUIRED IMPORTED_TARGET jansson>=2.13 libxxhash>=0.8 zlib>=1.2.11)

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
  target_link_libraries(${name} PUBLIC PkgConfig::runtime_needs Threads::Threads m
                        ${CMAKE_DL_LIBS})
endfunction()

list_sources(files src/base)
add_part(base_part ${files})

# runtime_only.c stands in for the compiler in the library that has none.
list_sources(files src/runtime src/vision)
list(FILTER files EXCLUDE REGEX "/runtime_only\\.c$")
add_part(runtime_part ${files})

function(add_public_library name)
  add_library(${name} SHARED ${ARGN})
  target_link_libraries(${name} PRIVATE base_part runtime_part)
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES SOVERSION 0)
endfunction()

add_public_library(brazen-runtime src/runtime/runtime_only.c)
set(libraries brazen-runtime)
if(NOT BRAZEN_BUILDER)
  include(cmake/install.cmake)
  return()
endif()

file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS src/*.cu src/*.cuh)
list(JOIN cuda_sources "|" cuda_source_list)
add_custom_command(
  OUTPUT embedded.c DEPENDS ${cuda_sources} cmake/embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded.c "-DFILES=${cuda_source_list}"
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
list_sources(files src/graph src/import src/models src/passes src/compile src/export
             src/measure src/precision src/api src/compare)
if(BRAZEN_HUB)
  list(FILTER files EXCLUDE REGEX "/hub/no_http\\.c$")
  set(curl libcurl>=7.81)
else()
  list(FILTER files EXCLUDE REGEX "/hub/http\\.c$")
endif()
pkg_check_modules(builder_needs REQUIRED IMPORTED_TARGET minizip libcrypto>=1.1 ${curl})
find_library(nanopb protobuf-nanopb REQUIRED)
add_part(builder_part ${files} embedded.c)
target_link_libraries(builder_part PUBLIC PkgConfig::builder_needs ${nanopb})

add_public_library(brazen)
target_link_libraries(brazen PRIVATE builder_part)
list(APPEND libraries brazen)

# libvips and FFmpeg are slow to load, so each is in a module that is opened on first use.
if(BRAZEN_MEDIA)
  pkg_check_modules(photo_needs REQUIRED IMPORTED_TARGET vips>=8.12 libjpeg libtiff-4
                    libwebpdemux)
  list_sources(files src/media/codecs/photo)
  add_library(brazen-media MODULE ${files} src/media/codecs/upright.c)
  target_link_libraries(brazen-media PRIVATE base_part PkgConfig::photo_needs)
  list(APPEND modules brazen-media)
endif()
if(BRAZEN_VIDEO)
  pkg_check_modules(video_needs REQUIRED IMPORTED_TARGET libavformat>=58.76 libavcodec libavdevice
                    libavfilter libavutil libswscale) # FFmpeg 4.4
  list_sources(files src/media/codecs/video)
  add_library(brazen-video MODULE ${files} src/media/codecs/upright.c)
  target_link_libraries(brazen-video PRIVATE base_part PkgConfig::video_needs)
  add_dependencies(brazen-media brazen-video)
  list(APPEND modules brazen-video)
endif()

list_sources(files src/cli src/media)
list(FILTER files EXCLUDE REGEX "/src/media/codecs/")
add_executable(brazen-cli ${files})
target_link_libraries(brazen-cli PRIVATE brazen base_part)
set_target_properties(brazen-cli PROPERTIES OUTPUT_NAME brazen)
if(NOT CMAKE_CROSSCOMPILING)
  add_custom_command(TARGET brazen-cli POST_BUILD BYPRODUCTS brazen.1 VERBATIM
                     COMMAND ${PROJECT_SOURCE_DIR}/cmake/man-page $<TARGET_FILE:brazen-cli> brazen.1)
endif()

list_sources(files integrations/triton)
add_library(triton_brazen MODULE ${files} src/runtime/cuda/driver.c src/media/codecs.c
                                 src/media/formats.c src/media/frames.c)
target_link_libraries(triton_brazen PRIVATE brazen base_part)

# The command needs no Python, so the package is built only where Python's headers are.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(Python_FOUND AND (SKBUILD OR NOT CMAKE_CROSSCOMPILING))
  add_subdirectory(python)
endif()

include(cmake/install.cmake)
if(BRAZEN_TESTS)
  include(cmake/tests.cmake)
endif()
