# The package is put together in the build folder's python/, so that PYTHONPATH can name that.
set(package ${CMAKE_CURRENT_BINARY_DIR}/brazen)

file(GLOB files CONFIGURE_DEPENDS native/*.c)
add_library(brazen-python MODULE ${files} ../src/media/codecs.c ../src/media/formats.c
            ../src/media/frames.c ../src/media/pipeline.c ../src/media/pipeline_lanes.c
            ../src/media/pipeline_readers.c ../src/media/pipeline_stages.c ../src/media/provenance.c ../src/media/sample_files.c)
target_compile_definitions(brazen-python PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_link_libraries(brazen-python PRIVATE Python::Module brazen base_part)
set_target_properties(brazen-python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} brazen/*.py)
foreach(file IN LISTS files)
  add_custom_command(OUTPUT ${file} DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${file} VERBATIM
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${file})
  target_sources(brazen-python PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${file})
endforeach()

# torch.compile finds its back ends among the entry points of installed packages.
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/brazen-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: brazen\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
     "[torch_dynamo_backends]\nbrazen = brazen._torch.dynamo:backend\n")
