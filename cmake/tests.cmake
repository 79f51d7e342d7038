# Each tests/c/test_NAME.c and tests/gpu/test_NAME.c is a cmocka program that may call internals.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
list_sources(files tests/c/support)
add_library(test_support STATIC ${files})
target_link_libraries(test_support PUBLIC base_part runtime_part builder_part PkgConfig::cmocka)
target_include_directories(test_support PUBLIC tests/c integrations)

foreach(kind c gpu)
  add_custom_target(${kind}_tests)
  file(GLOB files CONFIGURE_DEPENDS tests/${kind}/test_*.c)
  foreach(file IN LISTS files)
    get_filename_component(name ${file} NAME_WE)
    add_executable(${kind}_${name} ${file})
    target_link_libraries(${kind}_${name} PRIVATE test_support)
    add_dependencies(${kind}_tests ${kind}_${name})
    set_target_properties(${kind}_${name} PROPERTIES OUTPUT_NAME ${name}
                                                     RUNTIME_OUTPUT_DIRECTORY tests/${kind})
  endforeach()
endforeach()

foreach(function malloc calloc realloc posix_memalign strdup vasprintf open_memstream fmemopen mmap
                 json_loadb)
  target_link_options(c_test_allocation_faults PRIVATE LINKER:--wrap=${function})
endforeach()
target_link_options(c_test_threads PRIVATE LINKER:--wrap=pthread_create)
foreach(mocked cuda_devices cuda_plans cuda_resources cuda_triton)
  target_link_options(c_test_${mocked} PRIVATE LINKER:--wrap=dlopen,--wrap=dlsym)
endforeach()
# The Triton back end's requests, without the loading that needs a whole server.
get_target_property(files triton_brazen SOURCES)
list(FILTER files EXCLUDE REGEX "/(config|model|driver)\\.c$")
target_sources(c_test_cuda_triton PRIVATE ${files})
target_sources(gpu_test_triton PRIVATE ${files})

# Each tests/fuzz/fuzz_NAME.c is a libFuzzer target. Without libFuzzer, mutate.c drives it.
if(BRAZEN_LIBFUZZER) # clang takes many minutes to optimise the vector kernels once they are traced
  file(GLOB files src/runtime/cpu/isa/*.c)
  set_source_files_properties(${files} PROPERTIES COMPILE_FLAGS
                                                  "-O0 -fno-sanitize=fuzzer-no-link,undefined")
endif()
add_custom_target(fuzzers)
add_dependencies(c_tests fuzzers)
file(GLOB files CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  add_executable(${name} ${file} tests/fuzz/harness.c)
  target_link_libraries(${name} PRIVATE base_part runtime_part builder_part)
  target_link_options(${name} PRIVATE LINKER:--wrap=bz_map_file,--wrap=bz_unmap_file
                                      LINKER:--wrap=bz_finish_reading,--wrap=fsync)
  if(BRAZEN_LIBFUZZER)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${name} PRIVATE tests/fuzz/mutate.c)
  endif()
  add_dependencies(fuzzers ${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests/fuzz)
endforeach()

# The examples, and programs written against earlier releases. run_engine links the runtime alone,
# which shows that the runtime needs nothing else.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} examples/*.c tests/releases/*.c)
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  add_executable(${name} ${file})
  target_link_libraries(${name} PRIVATE $<IF:$<STREQUAL:${name},run_engine>,brazen-runtime,brazen> m)
  get_filename_component(folder ${file} DIRECTORY)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
endforeach()

pkg_check_modules(cminpack REQUIRED IMPORTED_TARGET cminpack>=1.3)
add_executable(hopper_costs bench/hopper_costs.c)
target_link_libraries(hopper_costs PRIVATE test_support PkgConfig::cminpack)
foreach(name launch frames)
  add_executable(bench_${name} bench/${name}.c src/runtime/runtime_only.c)
  target_link_libraries(bench_${name} PRIVATE base_part runtime_part)
endforeach()

file(GLOB files CONFIGURE_DEPENDS examples/plugin/*.c tests/plugins/*.c)
foreach(file IN LISTS files)
  get_filename_component(name ${file} NAME_WE)
  add_library(plugin_${name} MODULE ${file})
  target_include_directories(plugin_${name} PRIVATE include)
  set_target_properties(plugin_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                                                  LIBRARY_OUTPUT_DIRECTORY plugins)
endforeach()

add_executable(ops_page tests/ops_page.c)
target_link_libraries(ops_page PRIVATE base_part runtime_part builder_part)
