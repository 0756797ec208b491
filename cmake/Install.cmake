# What `cmake --install` lays out. Every path in it is relative, so the prefix can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS attnjit attnjit_c EXPORT attnjit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS attnjit_command)
install(TARGETS attnjit_emulator LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY runtime/include/ generator/include/ TYPE INCLUDE)
install(DIRECTORY examples/manifests DESTINATION ${CMAKE_INSTALL_DATADIR}/attnjit)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/attnjit)
install(EXPORT attnjit NAMESPACE attnjit:: FILE attnjitConfig.cmake DESTINATION ${package})
write_basic_package_version_file(attnjitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/attnjitConfigVersion.cmake DESTINATION ${package})

file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(library attnjit attnjit_c)
  configure_file(cmake/attnjit.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
