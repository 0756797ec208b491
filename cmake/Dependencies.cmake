# Every library is used header-only, so that a build runs on machines that lack them.
include(FetchContent)
find_package(Threads REQUIRED)

# Defines attnjit_<name> from an installed copy of `header`, else from the pinned release.
function(attnjit_header_library name header repository tag folder)
  string(TOUPPER "ATTNJIT_${name}_INCLUDE_DIR" variable)
  find_path(${variable} ${header})
  set(directory ${${variable}})
  if(NOT directory)
    message(STATUS "${header} is not installed; fetching ${name} ${tag}")
    # Naming a folder that does not exist keeps the library's own build out of ours.
    FetchContent_Declare(attnjit_${name} GIT_REPOSITORY https://github.com/${repository}.git
                         GIT_TAG ${tag} GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(attnjit_${name})
    set(directory ${attnjit_${name}_SOURCE_DIR}/${folder})
  endif()
  add_library(attnjit_${name} INTERFACE)
  target_include_directories(attnjit_${name} SYSTEM INTERFACE ${directory})
endfunction()

attnjit_header_library(fmt fmt/format.h fmtlib/fmt 10.2.1 include)
attnjit_header_library(json nlohmann/json.hpp nlohmann/json v3.11.3 single_include)
attnjit_header_library(xxhash xxhash.h Cyan4973/xxHash v0.8.2 .)
attnjit_header_library(cli11 CLI/CLI.hpp CLIUtils/CLI11 v2.4.2 include)
target_compile_definitions(attnjit_fmt INTERFACE FMT_HEADER_ONLY)
