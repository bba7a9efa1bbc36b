# These are built as docs/plugins.md tells an author to: by one plain command, with nothing but the public header.
foreach name, arguments : {
  'softshrink': [files('../../examples/softshrink.c')],
  'trials': [files('trials.c')],
  'trials-2': [files('trials.c'), '-DVERSION="2"'],
  'future': [files('trials.c'), '-DINTERFACE=99'],
}
  custom_target(
    output: name + '.so',
    command: [cc.cmd_array(), '-Wall', '-Wextra', '-Werror', '-shared', '-fPIC', '-I', meson.project_source_root() / 'api',
      arguments, '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@'],
    depfile: name + '.d',
    build_by_default: true,
  )
endforeach
