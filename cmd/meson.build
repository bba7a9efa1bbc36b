command_sources = files(
  'bench.c',
  'check.c',
  'check/case.c',
  'cli/command.c',
  'cli/completions.c',
  'cli/flags.c',
  'cli/help.c',
  'compile.c',
  'dump.c',
  'info.c',
  'io/inputs.c',
  'io/outputs.c',
  'io/profile.c',
  'io/runner.c',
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
# And the fuzzers call these.
format_sources = files(
  'cli/terminal.c',
  'io/classes.c',
  'io/image.c',
  'io/remembered.c',
  'io/sound.c',
  'io/values.c',
)
command_sources += check_sources + format_sources
subdir('report/page')
# Only the program reads the first two formats, and a wheel does not hold it. It loads each of these libraries at its
# first use, by the name that the linker would have recorded.
media_deps = []
sonames = []
foreach name, package : {'exif': 'libexif', 'sndfile': 'sndfile', 'zip': 'libzip'}
  found = dependency(package, required: not get_option('wheel'), disabler: true)
  media_deps += found
  if not is_disabler(found)
    file = found.get_variable(pkgconfig: 'libdir') / 'lib@0@.so'.format(name)
    headers = run_command(find_program('objdump'), '-p', file, check: true).stdout()
    sonames += '-D@0@_SONAME="@1@"'.format(name.to_upper(), headers.split('SONAME')[1].split()[0])
  endif
endforeach
deferred = static_library('deferred', 'deferred_libraries.c', c_args: sonames, include_directories: root, dependencies: [deps, media_deps])
tessera = executable('tessera', command_sources, link_whole: deferred, dependencies: [core_dep, media_deps], install: not get_option('wheel'))
