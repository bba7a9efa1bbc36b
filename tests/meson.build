check = dependency('check', required: false)
if not check.found()
  subdir_done()
endif

test_sources = files(
  'harness.c',
)

unit_tests = executable('unit-tests', test_sources, dependencies: [core_dep, check])
test('unit', unit_tests, timeout: 0)
