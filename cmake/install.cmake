# A wheel keeps the command and the libraries together, as a build folder does.
if(SKBUILD)
  if(NOT Python_FOUND)
    message(FATAL_ERROR "The Python package needs Python's headers (Debian: python3-dev)")
  endif()
  set_target_properties(brazen-cli triton_brazen PROPERTIES INSTALL_RPATH $ORIGIN)
  set_target_properties(brazen-python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS ${libraries} brazen-cli ${modules} triton_brazen
          RUNTIME DESTINATION brazen/lib LIBRARY DESTINATION brazen/lib NAMELINK_SKIP)
  install(TARGETS brazen-python DESTINATION brazen)
  install(DIRECTORY include/brazen DESTINATION brazen/include)
  if(BRAZEN_LICENSES) # of the libraries that make-wheel goes on to bundle
    install(DIRECTORY ${BRAZEN_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled)
    target_compile_definitions(builder_part PRIVATE BZ_BUNDLES_CURL)
  endif()
  return()
endif()

# Nothing installed names its prefix, so `cmake --install --prefix` may choose any.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(BRAZEN_BUILDER)
  set_target_properties(brazen-cli PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${bin_to_lib}")
  set_target_properties(triton_brazen PROPERTIES INSTALL_RPATH $ORIGIN)
  # CMake would pad a separate path for the build tree with empty entries, and the loader takes
  # those for the current folder.
  set_target_properties(brazen-cli triton_brazen PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS brazen-cli ${modules} triton_brazen LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  install(FILES ${PROJECT_BINARY_DIR}/brazen.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 OPTIONAL)
  install(FILES src/cli/brazen.bash RENAME brazen
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

set_target_properties(brazen-runtime PROPERTIES EXPORT_NAME runtime)
install(DIRECTORY include/brazen TYPE INCLUDE)
install(TARGETS ${libraries} EXPORT brazen INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/brazen)
install(EXPORT brazen NAMESPACE brazen:: FILE brazen-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(brazen-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/brazen-config-version.cmake DESTINATION ${package_folder})

foreach(library IN LISTS libraries)
  configure_file(cmake/library.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
