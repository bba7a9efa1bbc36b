command_sources = files(run_command('find', '.', '-name', '*.c', check: true).stdout().split())
subdir('report_page')
tessera = executable('tessera', command_sources, dependencies: core_dep, install: true)
