# Writes OUTPUT, which defines runtime/sources.h, from the FILES under ROOT.
set(text "#include \"cuda/runtime/sources.h\"\n\nstd::span<const sb::cuda::Source> sb::cuda::sources() {\n")
string(APPEND text "  static constexpr Source kAll[] = {\n")
foreach(path IN LISTS FILES)
  file(READ "${ROOT}/${path}" source)
  string(REGEX REPLACE "^cpu/" "" name "${path}")
  string(APPEND text "{\"${name}\", R\"samebits(${source})samebits\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "${text}  };\n  return kAll;\n}\n")
