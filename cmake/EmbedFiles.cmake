# Run as a script: writes OUTPUT, a C++ file that holds every template under ROOT, and TABLE.
file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/*.cuh ${ROOT}/*.h)
set(entries "")
foreach(path IN LISTS paths)
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "      {\"${path}\", R\"template(${text})template\"},\n")
endforeach()
file(READ ${TABLE} table)
file(WRITE ${OUTPUT} "#include \"generator/emit/embedded_files.hpp\"

namespace attnjit::generator {

std::span<const EmbeddedTemplate> embedded_templates() {
  static constexpr EmbeddedTemplate kTemplates[] = {
${entries}  };
  return kTemplates;
}

std::string_view embedded_schedules() { return R\"table(${table})table\"; }

}  // namespace attnjit::generator
")
