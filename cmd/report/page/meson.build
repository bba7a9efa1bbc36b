# Each file becomes a list of its bytes, which report/page.c includes.
foreach file : ['page.html', 'page.css', 'charts.js', 'page.js']
  command_sources += custom_target(
    input: file,
    output: '@PLAINNAME@.inc',
    command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'],
    capture: true,
  )
endforeach
