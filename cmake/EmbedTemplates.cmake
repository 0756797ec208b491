# Run as a script: writes OUTPUT, a C++ file that holds every template under ROOT.
file(GLOB_RECURSE paths RELATIVE ${ROOT} ${ROOT}/*.cuh ${ROOT}/*.h)
set(entries "")
foreach(path IN LISTS paths)
  file(READ ${ROOT}/${path} text)
  string(APPEND entries "      {\"${path}\", R\"template(${text})template\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"generator/embedded_templates.hpp\"

namespace attnjit::generator {

std::span<const EmbeddedTemplate> embedded_templates() {
  static constexpr EmbeddedTemplate kTemplates[] = {
${entries}  };
  return kTemplates;
}

}  // namespace attnjit::generator
")
