onnx_proto = get_option('onnx_proto')
proto_paths = ['-I' + import('fs').parent(onnx_proto), '-I' + meson.current_source_dir()]
protobuf_code = custom_target(
  'protobuf',
  input: [onnx_proto, 'additions.proto'],
  output: ['onnx.pb-c.c', 'onnx.pb-c.h', 'additions.pb-c.c', 'additions.pb-c.h'],
  command: [find_program('protoc-c'), proto_paths, '--c_out=@OUTDIR@', 'onnx.proto', 'additions.proto'],
)
sources += [protobuf_code[0], protobuf_code[2]]
deps += [
  declare_dependency(sources: [protobuf_code[1], protobuf_code[3]]),
  dependency('libpng'),
  dependency('libjpeg'),
  dependency('libzip'),
]
