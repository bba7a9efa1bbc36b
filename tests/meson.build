check = dependency('check', required: false)
if not check.found()
  subdir_done()
endif

test_sources = files(run_command('find', '.', '-name', '*.c', '-not', '-path', './fuzz/*', '-not', '-path', './bench/*',
  '-not', '-path', './data/*', '-not', '-path', './plugins/*', check: true).stdout().split())

test_args = ['-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()), '-DBUILD_ROOT="@0@"'.format(meson.project_build_root())]
test_args += mpi.found() ? ['-DHAVE_MPI'] : []
subdir('plugins')
unit_tests = executable('unit-tests', test_sources, dependencies: [core_dep, check], c_args: test_args)
test('unit', unit_tests, timeout: 0)

executable('respecialise', 'bench/respecialise.c', dependencies: core_dep, build_by_default: false)
