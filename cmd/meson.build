command_sources = files(
  'bench.c',
  'check.c',
  'check/case.c',
  'cli/command.c',
  'cli/completions.c',
  'cli/flags.c',
  'cli/help.c',
  'cli/terminal.c',
  'compile.c',
  'dump.c',
  'info.c',
  'io/classes.c',
  'io/image.c',
  'io/inputs.c',
  'io/outputs.c',
  'io/profile.c',
  'io/remembered.c',
  'io/runner.c',
  'io/sound.c',
  'io/values.c',
  'main.c',
  'manual.c',
  'ops.c',
  'out_of_memory.c',
  'report.c',
  'report/page.c',
  'report/search.c',
  'report/text.c',
  'run.c',
  'train.c',
  'train/by_class.c',
  'train/fit.c',
  'train/flags.c',
  'train/folder.c',
  'train/images.c',
  'train/log.c',
  'train/plot.c',
  'train/ranks.c',
)
# The tests call these too.
check_sources = files(
  'check/gradients.c',
  'check/movement.c',
  'check/reference.c',
  'check/to_f64.c',
)
command_sources += check_sources
subdir('report/page')
# Only the program reads these formats, and a wheel does not hold it.
media_deps = []
foreach name : ['libexif', 'sndfile']
  media_deps += dependency(name, required: not get_option('wheel'), disabler: true)
endforeach
tessera = executable('tessera', command_sources, dependencies: [core_dep, media_deps], install: not get_option('wheel'))
