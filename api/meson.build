executable_messages = custom_target(
  'executable-messages',
  input: 'executable.proto',
  output: ['executable.pb-c.c', 'executable.pb-c.h'],
  command: [find_program('protoc-c'), '-I' + meson.current_source_dir(), '--c_out=@OUTDIR@', 'executable.proto'],
)
sources += executable_messages[0]
deps += declare_dependency(sources: executable_messages[1])

config = configuration_data()
config.set_quoted('VERSION', meson.project_version())
config.set_quoted('ONNX_PROTO', onnx_proto)
configure_file(output: 'config.h', configuration: config)
