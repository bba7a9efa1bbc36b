// Which attributes each version of an op has, so that none is ignored without a word.
#include "frontend/import/importer.h"
#include "frontend/model/limits.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NOTES = 16 };

// Ops of one domain, and the attributes that the schemas of ONNX, ONNX Runtime or PopART give them. One that only some
// opsets have is followed by `:first-last`, of which either may be left out. An op that is not here, such as a
// plugin's, takes any.
static const struct {
    const char *ops, *attributes;
} SCHEMAS[] = {
    {"Abs Ceil Exp Floor Log Max Mean Min Neg PRelu Reciprocal Relu Sigmoid Sqrt Sum Tanh", "consumed_inputs:-5"},
    {"Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cos Cosh Det "
     "DynamicQuantizeLinear Erf Expand GlobalAveragePool GlobalMaxPool GreaterOrEqual HardSwish Identity IsNaN "
     "LessOrEqual MatMul MatMulInteger Mish NonZero Not OptionalGetElement OptionalHasElement QLinearMatMul Round "
     "SequenceAt SequenceConstruct SequenceErase SequenceInsert SequenceLength Sign Sin Sinh Size Softplus "
     "Softsign StringConcat Tan Tile Where",
     ""},
    {"Add Div Mul Sub", "axis:-6 broadcast:-6 consumed_inputs:-5"},
    {"Affine ParametricSoftplus ScaledTanh", "alpha beta"},
    {"ConstantFill", "dtype extra_shape input_as_shape shape value"},
    {"Crop", "border scale"},
    {"DynamicSlice", ""},
    {"GivenTensorFill", "extra_shape input_as_shape shape values"},
    {"ImageScaler", "bias scale"},
    {"Scale", "scale"},
    {"AffineGrid", "align_corners"},
    {"And Equal Greater Less Or Pow Xor", "axis:-6 broadcast:-6"},
    {"ArgMax ArgMin", "axis keepdims select_last_index:12-"},
    {"Attention",
     "is_causal kv_num_heads left_window_size:25- q_num_heads qk_matmul_output_mode right_window_size:25- scale "
     "softcap softmax_precision"},
    {"AveragePool", "auto_pad ceil_mode:10- count_include_pad:7- dilations:19- kernel_shape pads strides"},
    {"BatchNormalization", "consumed_inputs:-5 epsilon is_test:-6 momentum spatial:-8 training_mode:14-"},
    {"Bernoulli", "dtype seed"},
    {"BitCast", "to"},
    {"BitShift", "direction"},
    {"BlackmanWindow HannWindow", "output_datatype periodic"},
    {"Cast", "round_mode:24- saturate:19- to"},
    {"CastLike", "round_mode:24- saturate:19-"},
    {"CausalConvWithState", "activation dilation:29-"},
    {"Celu Swish ThresholdedRelu", "alpha"},
    {"CenterCropPad", "axes"},
    {"Clip", "consumed_inputs:-5 max:-10 min:-10"},
    {"Col2Im", "dilations pads strides"},
    {"Compress Concat Flatten Gather GatherElements Hardmax LogSoftmax OneHot Scatter Softmax", "axis"},
    {"ConcatFromSequence", "axis new_axis"},
    {"Constant",
     "sparse_value:11- value value_float:12- value_floats:12- value_int:12- value_ints:12- value_string:12- "
     "value_strings:12-"},
    {"ConstantOfShape", "value"},
    {"Conv ConvInteger QLinearConv", "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"CumProd CumSum", "exclusive reverse"},
    {"DFT", "axis:-19 inverse onesided"},
    {"DeformConv", "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace", "blocksize mode:11-"},
    {"DequantizeLinear", "axis:13- block_size:21- output_dtype:23-"},
    {"Dropout", "consumed_inputs:-5 is_test:-6 ratio:-11 seed:12-"},
    {"Einsum", "equation"},
    {"Elu LeakyRelu", "alpha consumed_inputs:-5"},
    {"EyeLike", "dtype k"},
    {"GRU", "activation_alpha activation_beta activations clip direction hidden_size layout:14- linear_before_reset:3- "
            "output_sequence:-6"},
    {"GatherND", "batch_dims:12-"},
    {"Gelu", "approximate"},
    {"Gemm", "alpha beta broadcast:-6 transA transB"},
    {"GlobalLpPool", "p"},
    {"GridSample", "align_corners mode padding_mode"},
    {"GroupNormalization", "epsilon num_groups stash_type:21-"},
    {"HammingWindow", "alpha:29- beta:29- output_datatype periodic"},
    {"HardSigmoid", "alpha beta consumed_inputs:-5"},
    {"If", "else_branch then_branch"},
    {"ImageDecoder", "pixel_format"},
    {"InstanceNormalization", "consumed_inputs:-5 epsilon"},
    {"IsInf", "detect_negative detect_positive"},
    {"LRN", "alpha beta bias size"},
    {"LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout:14- "
             "output_sequence:-6"},
    {"LayerNormalization RMSNormalization SimplifiedLayerNormalization", "axis epsilon stash_type"},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads:29-"},
    {"Loop SequenceMap", "body"},
    {"LpNormalization", "axis p"},
    {"LpPool", "auto_pad ceil_mode:18- dilations:18- kernel_shape p pads strides"},
    {"MaxPool", "auto_pad ceil_mode:10- dilations:10- kernel_shape pads storage_order:8- strides"},
    {"MaxRoiPool", "pooled_shape spatial_scale"},
    {"MaxUnpool", "kernel_shape pads strides"},
    {"MeanVarianceNormalization", "across_channels:-8 axes epsilon:29- normalize_variance:-8"},
    {"MelWeightMatrix", "output_datatype"},
    {"Mod", "fmod"},
    {"Multinomial", "dtype sample_size seed"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "ignore_index reduction"},
    {"NonMaxSuppression", "center_point_box"},
    {"Optional", "type"},
    {"Pad", "mode paddings:-1 pads:2-10 value:-10"},
    {"QuantizeLinear", "axis:13- block_size:21- output_dtype:21- precision:23- saturate:19-"},
    {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout:14- output_sequence:-6"},
    {"RandomNormal", "dtype mean scale seed shape"},
    {"RandomNormalLike", "dtype mean scale seed"},
    {"RandomUniform", "dtype high low seed shape"},
    {"RandomUniformLike", "dtype high low seed"},
    {"Range", "stash_type:27-"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare",
     "axes:-17 keepdims noop_with_empty_axes:18-"},
    {"ReduceSum", "axes:-12 keepdims noop_with_empty_axes:13-"},
    {"RegexFullMatch", "pattern"},
    {"Reshape", "allowzero:14- consumed_inputs:-4 shape:-4"},
    {"Resize", "antialias:18- axes:18- coordinate_transformation_mode:11- cubic_coeff_a:11- exclude_outside:11- "
               "extrapolation_value:11- keep_aspect_ratio_policy:18- mode nearest_mode:11-"},
    {"ReverseSequence", "batch_axis time_axis"},
    {"RoiAlign", "coordinate_transformation_mode:16- mode output_height output_width sampling_ratio spatial_scale"},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"},
    {"STFT", "onesided"},
    {"Scan", "body directions:-8 num_scan_inputs scan_input_axes:9- scan_input_directions:9- scan_output_axes:9- "
             "scan_output_directions:9-"},
    {"ScatterElements", "axis reduction:16-"},
    {"ScatterND", "reduction:16-"},
    {"Selu", "alpha consumed_inputs:-5 gamma"},
    {"SequenceEmpty", "dtype"},
    {"Shape", "end:15- start:15-"},
    {"Shrink", "bias lambd"},
    {"Slice", "axes:-9 ends:-9 starts:-9"},
    {"SpaceToDepth", "blocksize mode:28-"},
    {"Split", "axis num_outputs:18- split:-12"},
    {"SplitToSequence", "axis keepdims"},
    {"Squeeze Unsqueeze", "axes:-12"},
    {"StringNormalizer", "case_change_action is_case_sensitive locale stopwords"},
    {"StringSplit", "delimiter maxsplit"},
    {"TensorScatter", "axis mode"},
    {"TfIdfVectorizer",
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s pool_strings "
     "weights"},
    {"TopK", "axis k:-9 largest:11- sorted:11-"},
    {"Transpose", "perm"},
    {"Trilu", "upper"},
    {"Unique", "axis sorted"},
    {"Upsample", "height_scale:-6 mode scales:7-8 width_scale:-6"},
    {"ai.graphcore::Atan2 BitwiseAnd BitwiseNot BitwiseOr BitwiseXnor BitwiseXor Detach Expm1 Fmod Gelu GeluErf Log1p "
     "NearbyInt Nop Remainder ReplicatedAllReduce ReplicatedReduceScatter Round SplineWeighting Swish",
     ""},
    {"ai.graphcore::BatchNormalization", "epsilon momentum unbiased_variance"},
    {"ai.graphcore::Bucketize", "right"},
    {"ai.graphcore::Call", "callee num_outputs"},
    {"ai.graphcore::Ctc", "blank outDataType reduction zeroInfinity"},
    {"ai.graphcore::CtcBeamSearchDecoder", "beam_width blank top_paths"},
    {"ai.graphcore::DepthToSpace", "blocksize mode"},
    {"ai.graphcore::DynamicAdd DynamicSlice DynamicUpdate DynamicZero", "axes noOverlap sizes"},
    {"ai.graphcore::GroupNormalization", "epsilon num_groups"},
    {"ai.graphcore::GroupedGather", "axis group_size"},
    {"ai.graphcore::IdentityLoss", "reduction"},
    {"ai.graphcore::IncrementMod", "increment modulus"},
    {"ai.graphcore::Init", "batch_axis data_type init_type shape tensor_type"},
    {"ai.graphcore::L1", "lambda reduction"},
    {"ai.graphcore::LSTM", "output_full_sequence"},
    {"ai.graphcore::MultiConv",
     "cycleBackOff dilations inDilations numConvs outPads pads perConvReservedTiles planType strides"},
    {"ai.graphcore::Nll", "ignoreIndex inputIsLogProbability reduction"},
    {"ai.graphcore::NormalizeImage Scale", "scale"},
    {"ai.graphcore::ReduceMedian", "axes keepdims"},
    {"ai.graphcore::Reshape", "shape"},
    {"ai.graphcore::Reverse", "dimensions"},
    {"ai.graphcore::ScaledAdd", "scale0 scale1"},
    {"ai.graphcore::ScatterReduce", "axis axis_size enable_index_broadcast group_size reduction"},
    {"ai.graphcore::SequenceSlice", "zeroUnused"},
    {"ai.graphcore::ShapedDropout", "ratio shape"},
    {"ai.graphcore::Slice", "axes ends starts"},
    {"ai.graphcore::Sort", "axis descending stable"},
    {"ai.graphcore::SplineBasis", "degree"},
    {"ai.graphcore::Subsample", "strides"},
    {"ai.graphcore::TensorRemap", "remap_type"},
    {"ai.onnx.ml::ArrayFeatureExtractor", ""},
    {"ai.onnx.ml::Binarizer", "threshold"},
    {"ai.onnx.ml::CastMap", "cast_to map_form max_map"},
    {"ai.onnx.ml::CategoryMapper", "cats_int64s cats_strings default_int64 default_string"},
    {"ai.onnx.ml::DictVectorizer", "int64_vocabulary string_vocabulary"},
    {"ai.onnx.ml::FeatureVectorizer", "inputdimensions"},
    {"ai.onnx.ml::Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"ai.onnx.ml::LabelEncoder",
     "classes_strings:-1 default_float:2- default_int64 default_string default_tensor:4- keys_floats:2- "
     "keys_int64s:2- keys_strings:2- keys_tensor:4- values_floats:2- values_int64s:2- values_strings:2- "
     "values_tensor:4-"},
    {"ai.onnx.ml::LinearClassifier",
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"},
    {"ai.onnx.ml::LinearRegressor", "coefficients intercepts post_transform targets"},
    {"ai.onnx.ml::Normalizer", "norm"},
    {"ai.onnx.ml::OneHotEncoder", "cats_int64s cats_strings zeros"},
    {"ai.onnx.ml::SVMClassifier",
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho"
     " support_vectors vectors_per_class"},
    {"ai.onnx.ml::SVMRegressor",
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors"},
    {"ai.onnx.ml::Scaler", "offset scale"},
    {"ai.onnx.ml::TreeEnsemble",
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
     "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits "
     "nodes_trueleafs nodes_truenodeids post_transform tree_roots"},
    {"ai.onnx.ml::TreeEnsembleClassifier",
     "base_values base_values_as_tensor:3- class_ids class_nodeids class_treeids class_weights "
     "class_weights_as_tensor:3- classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor:3- nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
     "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor:3- post_transform"},
    {"ai.onnx.ml::TreeEnsembleRegressor",
     "aggregate_function base_values base_values_as_tensor:3- n_targets nodes_falsenodeids nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor:3- nodes_missing_value_tracks_true nodes_modes nodes_nodeids "
     "nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor:3- post_transform target_ids "
     "target_nodeids target_treeids target_weights target_weights_as_tensor:3-"},
    {"ai.onnx.ml::ZipMap", "classlabels_int64s classlabels_strings"},
    {"ai.onnx.preview::FlexAttention", "prob_mod scale score_mod softmax_precision"},
    {"ai.onnx.preview.training::Adagrad", "decay_factor epsilon norm_coefficient"},
    {"ai.onnx.preview.training::Adam", "alpha beta epsilon norm_coefficient norm_coefficient_post"},
    {"ai.onnx.preview.training::Gradient", "body xs y zs"},
    {"ai.onnx.preview.training::Momentum", "alpha beta mode norm_coefficient"},
    {"com.microsoft::Attention",
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale "
     "unidirectional"},
    {"com.microsoft::BiasAdd BiasGelu BiasSplitGelu DynamicQuantizeMatMul FastGelu Gelu GemmFastGelu "
     "MatMulIntegerToFloat QLinearAdd QLinearMul QLinearSigmoid QLinearWhere",
     ""},
    {"com.microsoft::BiasSoftmax", "axis is_inner_broadcast"},
    {"com.microsoft::DequantizeLinear QLinearConcat QuantizeLinear", "axis"},
    {"com.microsoft::CausalConvWithState",
     "activation channels_last dilation input_channel_offset input_channels ndim state_channels_last state_length "
     "state_update_capacity state_window"},
    {"com.microsoft::DynamicQuantizeLSTM",
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"com.microsoft::EmbedLayerNormalization", "epsilon mask_index_type"},
    {"com.microsoft::FusedConv NhwcFusedConv",
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft::FusedGemm",
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft::FusedMatMul", "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft::FusedMatMulActivation",
     "activation activation_alpha activation_axis activation_beta activation_gamma alpha transA transB transBatchA"
     " transBatchB"},
    {"com.microsoft::GatherBlockQuantized", "bits block_size gather_axis quantize_axis"},
    {"com.microsoft::GroupNorm SkipGroupNorm", "activation channels_last epsilon groups"},
    {"com.microsoft::GroupQueryAttention",
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads "
     "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax "
     "softcap v_quant_type"},
    {"com.microsoft::LinearAttention", "chunk_size kv_num_heads q_num_heads scale state_window update_rule"},
    {"com.microsoft::MatMulBnb4", "K N block_size quant_type training_mode transB"},
    {"com.microsoft::MatMulNBits", "K N accuracy_level bits block_size weight_prepacked"},
    {"com.microsoft::MoE QMoE",
     "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits "
     "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights quant_type "
     "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked"},
    {"com.microsoft::MurmurHash3", "positive seed"},
    {"com.microsoft::Tokenizer", "mark mincharnum pad_value separators tokenexp"},
    {"com.microsoft::MultiHeadAttention", "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft::NhwcConv", "auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft::NhwcMaxPool", "auto_pad ceil_mode dilations kernel_shape pads strides"},
    {"com.microsoft::QAttention",
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"com.microsoft::QEmbedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization", "epsilon"},
    {"com.microsoft::QGemm TransposeMatMul", "alpha transA transB"},
    {"com.microsoft::QLinearAveragePool",
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft::QLinearConv", "auto_pad channels_last dilations group kernel_shape pads strides"},
    {"com.microsoft::QLinearGlobalAveragePool", "channels_last"},
    {"com.microsoft::QLinearLeakyRelu QuickGelu", "alpha"},
    {"com.microsoft::QLinearSoftmax", "axis opset"},
    {"com.microsoft::RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {"com.microsoft.nchwc::AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"com.microsoft.nchwc::Conv", "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.nchwc::GlobalAveragePool GlobalMaxPool", ""},
    {"com.microsoft.nchwc::MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"com.microsoft.nchwc::ReorderInput", "channels_last"},
    {"com.microsoft.nchwc::ReorderOutput", "channels channels_last"},
    {"com.microsoft.nchwc::Upsample", "coordinate_transformation_mode mode scales"},
    {"poptorch.custom_ops::UpsampleBilinear2d", "align_corners scaling_factor"},
};

typedef struct {
    char **names;
    struct Opsets {
        int first, last;
    } * opsets; // by name
} Schema;

static void read_schema(const char *attributes, Schema *schema) {
    schema->names = g_strsplit(attributes, " ", -1);
    schema->opsets = g_new(struct Opsets, g_strv_length(schema->names));
    for (int i = 0; schema->names[i]; i++) {
        char *last = schema->names[i];
        strsep(&last, ":");
        const char *first = strsep(&last, "-");
        schema->opsets[i] = (struct Opsets){first ? (int)strtol(first, NULL, 10) : 0,
                                            last && *last ? (int)strtol(last, NULL, 10) : INT_MAX};
    }
}

static void *index_schemas(G_GNUC_UNUSED void *unused) {
    static Schema schemas[G_N_ELEMENTS(SCHEMAS)];
    GHashTable *by_op = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < G_N_ELEMENTS(SCHEMAS); i++) {
        read_schema(SCHEMAS[i].attributes, &schemas[i]);
        const char *ops = SCHEMAS[i].ops, *colon = strrchr(ops, ':');
        int domain_length = colon ? (int)(colon + 1 - ops) : 0;
        g_auto(GStrv) names = g_strsplit(ops + domain_length, " ", -1);
        for (char **name = names; *name; name++)
            g_hash_table_insert(by_op, g_strdup_printf("%.*s%s", domain_length, ops, *name), &schemas[i]);
    }
    return by_op;
}

// NULL if there is nothing to check.
static const Schema *schema_of(const ModelNode *node) {
    static GOnce indexed = G_ONCE_INIT;
    if (!node->op || node->attribute_count == 0)
        return NULL;
    return g_hash_table_lookup(g_once(&indexed, index_schemas, NULL), node->op_name);
}

static const struct Opsets *opsets_with(const Schema *schema, const char *attribute) {
    for (int i = 0; schema->names[i]; i++)
        if (strcmp(schema->names[i], attribute) == 0)
            return &schema->opsets[i];
    return NULL;
}

void check_attribute_versions(OnnxCall *c) {
    const Schema *schema = schema_of(c->state->node);
    for (int i = 0; schema && i < attr_count(c); i++) {
        const char *name = attr_name_at(c, i);
        const struct Opsets *opsets = opsets_with(schema, name);
        if (!opsets)
            continue;
        onnx_require(c, c->opset <= opsets->last,
                     "the attribute %s was dropped in opset %d, and the model uses opset %d", name, opsets->last + 1,
                     c->opset);
        onnx_require(c, c->opset >= opsets->first, "the attribute %s came with opset %d, and the model uses opset %d",
                     name, opsets->first, c->opset);
        onnx_require(c, opsets->first <= NEWEST_OPSET, "the attribute %s, of opset %d, is not supported", name,
                     opsets->first);
    }
}

static void note_unknown(const ModelNode *node, GHashTable *noted, GPtrArray *notes) {
    const Schema *schema = schema_of(node);
    for (int i = 0; schema && i < node->attribute_count && g_hash_table_size(noted) < MAX_NOTES; i++) {
        const char *name = node->attributes[i].name;
        if (g_str_has_prefix(name, "__") || opsets_with(schema, name) ||
            !g_hash_table_add(noted, g_strconcat(node->op_name, " ", name, NULL)))
            continue;
        g_ptr_array_add(notes,
                        g_strdup_printf("node \"%s\": %s has no attribute \"%s\", so it is ignored%s", node->name,
                                        node->op_name, name, did_you_mean(name, (const char *const *)schema->names)));
    }
}

void model_note_unknown_attributes(const OnnxModel *model, GPtrArray *notes) {
    g_autoptr(GHashTable) noted = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < model->graphs->len; i++) {
        const ModelGraph *graph = model->graphs->pdata[i];
        for (int position = 0; position < (int)graph->nodes->len; position++)
            note_unknown(model_node(graph, position), noted, notes);
    }
}
