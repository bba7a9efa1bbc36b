sources += files(
  'binding.c',
  'declarations.c',
  'executable/container.c',
  'executable/read.c',
  'executable/write.c',
  'library.c',
  'options.c',
  'plugin/call.c',
  'plugin/cube.c',
  'plugin/custom.c',
  'plugin/loader.c',
  'repeated_flags.c',
  'session/batch.c',
  'session/cache.c',
  'session/capacity.c',
  'session/compile.c',
  'session/compile_options.c',
  'session/file.c',
  'session/prepare.c',
  'session/record.c',
  'session/recycler.c',
  'session/remedies.c',
  'session/run.c',
  'session/session.c',
  'session/signature.c',
  'session/specialisation.c',
  'session/stacking.c',
  'session/stages.c',
  'session/state.c',
  'session/state_run.c',
  'session/templates.c',
  'session/text.c',
  'state.c',
  'values.c',
)

executable_messages = custom_target(
  'executable-messages',
  input: 'executable/executable.proto',
  output: ['executable.pb-c.c', 'executable.pb-c.h'],
  command: [find_program('protoc-c'), '-I' + meson.current_source_dir() / 'executable', '--c_out=@OUTDIR@', 'executable.proto'],
)
sources += executable_messages[0]
deps += declare_dependency(sources: executable_messages[1])

config = configuration_data()
config.set_quoted('VERSION', meson.project_version())
configure_file(output: 'config.h', configuration: config)
