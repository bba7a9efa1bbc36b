sources += files(
  'error.c',
)
