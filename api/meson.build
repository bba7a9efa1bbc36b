executable_messages = custom_target(
  'executable-messages',
  input: 'executable.proto',
  output: ['executable.pb-c.c', 'executable.pb-c.h'],
  command: [find_program('protoc-c'), '-I' + meson.current_source_dir(), '--c_out=@OUTDIR@', 'executable.proto'],
)
sources += [executable_messages[0], configure_file(output: 'version.h', configuration: {'VERSION': '"@0@"'.format(meson.project_version())})]
deps += declare_dependency(sources: executable_messages[1])
