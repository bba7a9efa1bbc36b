sources += files(
  'binding.c',
  'compile_options.c',
  'container.c',
  'executable_read.c',
  'executable_write.c',
  'gradient_check.c',
  'interface.c',
  'library.c',
  'options.c',
  'plugin/call.c',
  'plugin/cube.c',
  'plugin/custom.c',
  'plugin/loader.c',
  'recycler.c',
  'reference_check.c',
  'session.c',
  'session_file.c',
  'session_run.c',
  'stage.c',
  'stage_cache.c',
  'training/checkpoint.c',
  'training/dataset.c',
  'training/loop.c',
  'training/plan.c',
  'training/schedule.c',
  'training/trainer.c',
  'training/variables.c',
  'training/workspace.c',
)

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
configure_file(output: 'config.h', configuration: config)
