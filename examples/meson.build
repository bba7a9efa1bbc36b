demo_model = custom_target(
  'demo',
  input: 'demo.textproto',
  output: 'demo.onnx',
  command: [find_program('protoc-c'), '--encode=onnx.ModelProto', '-I' + import('fs').parent(onnx_proto), 'onnx.proto'],
  feed: true,
  capture: true,
  build_by_default: true,
)
