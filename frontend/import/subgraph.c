// Runs an op's subgraph, in one of two ways. An inlined body's nodes are imported into the stage, once for each run.
// An interpreted body is run by the session, on tensors; what one run hands the next then never enters the IR, so a
// long loop holds only its current state.
#include "frontend/import/padding/padding.h"
#include "frontend/model/limits.h"
#include "frontend/model/model.h"
#include "ir/ops/control.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    int count;
    RunValue at[];
} RunValues;

// What one output has been, run after run.
typedef struct {
    Type type;
    int64_t count;
    char *entries; // a Value * for each run if the body is inlined, and otherwise the elements
    size_t capacity;
} Rows;

struct Body {
    Importer *importer;
    Builder *b;
    const char *name;
    const ModelGraph *graph;
    Rows **rows;                         // by output
    const OnnxValue **inputs, **outputs; // if it is inlined
    RunValues *arguments, *results;      // if it is interpreted
};

static void run_values_free(void *data) {
    RunValues *run_values = data;
    for (int i = 0; i < run_values->count; i++)
        run_value_clear(&run_values->at[i]);
    g_free(run_values);
}

static RunValues *new_run_values(Builder *b, int count) {
    RunValues *run_values = g_malloc0(sizeof *run_values + count * sizeof(RunValue));
    run_values->count = count;
    return graph_own(b->graph, run_values, run_values_free);
}

static Body *open_inlined(OnnxCall *c, const char *name, int input_count) {
    attr_require(c, name);
    const ModelGraph *graph = find_attribute(c, name)->graph;
    onnx_require(c, graph, "the attribute %s is not a graph", name);
    onnx_require(c, (int)graph->inputs->len == input_count, "its %s has %u inputs, expected %d", name,
                 graph->inputs->len, input_count);
    Body *body = build_alloc(c->b, 1, sizeof *body);
    *body = (Body){c->state->importer,
                   c->b,
                   name,
                   graph,
                   build_alloc(c->b, graph->outputs->len, sizeof(Rows *)),
                   build_alloc(c->b, input_count, sizeof(OnnxValue *)),
                   build_alloc(c->b, graph->outputs->len, sizeof(OnnxValue *))};
    return body;
}

Body *body_open(OnnxCall *c, const char *attribute, int input_count) {
    Body *body = open_inlined(c, attribute, input_count);
    if (body->importer->run_graph) {
        body->arguments = new_run_values(c->b, input_count);
        body->results = new_run_values(c->b, body_output_count(body));
    }
    return body;
}

int body_output_count(const Body *body) {
    return (int)body->graph->outputs->len;
}

// Editing a sequence copies its list, so a long one counts as more nodes.
enum { ITEMS_A_NODE = 64 };

static int64_t cost_of_run(const Body *body) {
    return 1 + body->graph->nodes->len + (body->graph->inputs->len + body->graph->outputs->len) / 4;
}

void body_expect_runs(Body *body, int64_t runs) {
    Importer *importer = body->importer;
    int64_t limit = importer->request && importer->request->one_stage ? MAX_FORCED_UNROLL : MAX_UNROLLED;
    if (!body->arguments && runs > (limit - importer->unrolled) / cost_of_run(body))
        importer_defer(importer, false, "would unroll to more than the limit of %d nodes", (int)limit);
}

static int64_t single_number(Body *body, const Tensor *tensor) {
    build_require(
        body->b, type_count(&tensor->type) == 1 && dtype_kind(tensor->type.dtype) & (KIND_INTEGER | KIND_BOOL),
        "a trip count or a condition is %s, expected a single integer or boolean", type_text(&tensor->type).text);
    return tensor_int(tensor, 0);
}

int64_t body_control(Body *body, Value *value) {
    Importer *importer = body->importer;
    if (!value->is_constant && importer->request && importer->request->one_stage)
        value = specialised(importer, value);
    if (!value || !value->is_constant)
        importer_defer(importer, false, "runs a number of times that is known only at run time");
    return single_number(body, build_contents(body->b, value));
}

void body_set(Body *body, int input, const OnnxValue *operand) {
    if (body->arguments)
        run_value_from_onnx_value(body->b, operand, &body->arguments->at[input]);
    else
        body->inputs[input] = operand;
}

static ValueInfo declared_as(Body *body, Slot slot) {
    ValueInfo declared;
    GError *error = NULL;
    if (!model_declare(body->importer->env->model, slot, &declared, &error))
        build_throw(body->b, error);
    g_clear_pointer(&declared.name, g_free);
    return declared;
}

// Takes the tensor, or fails with the error.
static void set_tensor(Body *body, int input, Tensor *tensor, GError *error) {
    if (!tensor)
        build_throw(body->b, error);
    if (body->arguments) {
        run_value_clear(&body->arguments->at[input]);
        body->arguments->at[input] = run_value_of_tensor(tensor);
    } else {
        graph_own(body->b->graph, tensor, (GDestroyNotify)tensor_unref);
        body->inputs[input] = onnx_tensor(body->b, build_constant(body->b, tensor));
    }
}

Dims body_number_dims(Body *body, int input) {
    return declared_as(body, slot_at(body->graph->inputs, input)).type.rank == 1 ? DIMS(1) : NO_DIMS;
}

void body_set_number(Body *body, int input, DType dtype, int64_t number) {
    Type type = type_make(dtype, body_number_dims(body, input));
    GError *error = NULL;
    Tensor *tensor = tensor_new(&type, &error);
    if (tensor)
        tensor_set_int(tensor, 0, number);
    set_tensor(body, input, tensor, error);
}

void body_set_row(Body *body, int input, Value *x, int axis, int64_t index) {
    Builder *b = body->b;
    if (!body->arguments || !x->node->tensor) {
        body_set(body, input, onnx_tensor(b, build_squeeze(b, build_slice_axis(b, x, axis, index, index + 1), axis)));
        return;
    }
    View row = tensor_view(x->node->tensor);
    Box box = box_whole(&x->type);
    box.begin[axis] = index;
    box.end[axis] = index + 1;
    row.data += view_narrow(&row, &box);
    view_reshape(&row, dims_remove(dims_of(x), axis));
    GError *error = NULL;
    Tensor *tensor = tensor_from_view(&row, &error);
    set_tensor(body, input, tensor, error);
}

static void run_inlined(Body *body) {
    Importer *importer = body->importer;
    const ModelGraph *graph = body->graph;
    body_expect_runs(body, 1);
    importer->unrolled += cost_of_run(body);
    for (int i = 0; i < (int)graph->inputs->len; i++) {
        bind_operand(importer, slot_at(graph->inputs, i), body->inputs[i]);
        importer->unrolled +=
            importer->request && importer->request->one_stage ? 0 : body->inputs[i]->count / ITEMS_A_NODE;
    }
    for (int position = 0; position < (int)graph->nodes->len; position++)
        if (!node_is_constant(importer->env, model_node(graph, position)))
            import_node(importer, model_node(graph, position));
    for (int i = 0; i < body_output_count(body); i++)
        body->outputs[i] = operand_of(importer, slot_at(graph->outputs, i));
}

void body_run(Body *body) {
    Importer *importer = body->importer;
    GError *error = NULL;
    if (!body->arguments)
        run_inlined(body);
    else if (!importer->run_graph(importer->runner_data, body->graph, body->arguments->at, body->results->at, &error))
        build_throw(body->b, error);
}

void body_carry(Body *body, int output, int input) {
    if (body->arguments) {
        run_value_clear(&body->arguments->at[input]);
        body->arguments->at[input] = run_value_copy(&body->results->at[output]);
    } else {
        body->inputs[input] = body->outputs[output];
    }
}

const OnnxValue *body_get(Body *body, int output) {
    return body->arguments ? onnx_value_from_run_value(body->b, &body->results->at[output]) : body->outputs[output];
}

Value *body_get_tensor(Body *body, int output) {
    const OnnxValue *operand = body_get(body, output);
    build_require(body->b, operand->kind == RUN_VALUE_TENSOR, "output %d of its %s is %s, expected a tensor", output,
                  body->name, run_value_kind_text(operand->kind));
    // A bare tensor would pass its padding off as real.
    build_require(body->b, !operand->padding || !operand->padding->axes, "output %d of its %s grows with the state",
                  output, body->name);
    return operand->items[0];
}

bool body_get_truth(Body *body, int output) {
    if (body->arguments && body->results->at[output].tensor)
        return single_number(body, body->results->at[output].tensor);
    return body_control(body, body_get_tensor(body, output));
}

static void rows_free(void *rows) {
    g_free(((Rows *)rows)->entries);
    g_free(rows);
}

static void append_row(Body *body, int output, const Type *type, const void *entry, size_t size) {
    if (!body->rows[output])
        body->rows[output] = graph_own(body->b->graph, g_new0(Rows, 1), rows_free);
    Rows *rows = body->rows[output];
    build_require(body->b, rows->count == 0 || type_equal(type, &rows->type),
                  "a scan output is %s in iteration %" PRId64 ", and was %s at first", type_text(type).text,
                  rows->count, type_text(&rows->type).text);
    size_t used = rows->count * size;
    if (used + size >= rows->capacity) {
        size_t capacity = 2 * (used + size) + 1;
        char *larger = g_try_realloc(rows->entries, capacity);
        build_require(body->b, larger, "out of memory: a scan output needs %zu bytes", capacity);
        rows->entries = larger;
        rows->capacity = capacity;
    }
    memcpy(rows->entries + used, entry, size);
    rows->type = *type;
    rows->count++;
}

void body_keep(Body *body, int output) {
    const Tensor *tensor = body->arguments ? body->results->at[output].tensor : NULL;
    if (tensor) {
        append_row(body, output, &tensor->type, tensor->data, type_bytes(&tensor->type));
    } else {
        Value *value = body_get_tensor(body, output);
        append_row(body, output, &value->type, &value, sizeof(Value *));
    }
}

// A rehearsal imports a body that never runs, only to learn its outputs' types. What it builds is dead code.
typedef struct {
    Body *body;
    const ModelNode *node;
    bool deferred; // some node needed contents
} Rehearsal;

static void import_rehearsed(G_GNUC_UNUSED Builder *b, void *data) {
    const Rehearsal *rehearsal = data;
    import_node(rehearsal->body->importer, rehearsal->node);
}

// A node that fails leaves its outputs unbound, which matters only to those that read them.
static void rehearse_node(Rehearsal *rehearsal) {
    Importer *importer = rehearsal->body->importer;
    const ModelNode *outer = importer->node;
    const char *origin = importer->b->origin;
    GraphRunner run_graph = importer->run_graph;
    importer->run_graph = NULL;
    for (int i = 0; i < rehearsal->node->output_count; i++)
        unbind_operand(importer, rehearsal->node->outputs[i]);
    g_autoptr(GError) error = NULL;
    if (!build_guarded(importer->b, import_rehearsed, rehearsal, &error))
        rehearsal->deferred |= error->code == ERROR_DEFERRED;
    importer->node = outer;
    importer->b->origin = origin;
    importer->run_graph = run_graph;
}

// The tensor that an output would be, or NULL. Unless `with_contents`, the body sees only its inputs' types.
static const Value *rehearse(Rehearsal *rehearsal, int output, bool with_contents) {
    Body *body = rehearsal->body;
    const ModelGraph *graph = body->graph;
    for (int i = 0; i < (int)graph->inputs->len; i++) {
        const OnnxValue *input =
            body->arguments ? onnx_value_from_run_value(body->b, &body->arguments->at[i]) : body->inputs[i];
        if (!with_contents && input->kind == RUN_VALUE_TENSOR)
            input = onnx_tensor(body->b, build_parameter(body->b, &input->items[0]->type));
        bind_operand(body->importer, slot_at(graph->inputs, i), input);
    }
    for (int position = 0; position < (int)graph->nodes->len; position++) {
        rehearsal->node = model_node(graph, position);
        if (!node_is_constant(body->importer->env, rehearsal->node))
            rehearse_node(rehearsal);
    }
    Slot slot = slot_at(graph->outputs, output);
    bool computed = producer_in(body->importer->env->model, graph, slot) && !body->importer->env->at[slot].constant;
    const OnnxValue *result = computed ? bound_operand(body->importer, slot) : operand_of(body->importer, slot);
    return result && result->kind == RUN_VALUE_TENSOR ? result->items[0] : NULL;
}

// For a body that never runs. Types alone are tried first, since the first trip's index may be out of range for the
// very reason that there is no trip. Where nothing tells, an open dimension is taken to be empty.
static Type unmade_row(Body *body, int output) {
    ValueInfo declared = declared_as(body, slot_at(body->graph->outputs, output));
    if (declared.type.dtype != DT_NONE && value_info_is_static(&declared))
        return declared.type;
    Rehearsal rehearsal = {body};
    const Value *row = rehearse(&rehearsal, output, false);
    if (row || (row = rehearse(&rehearsal, output, true)))
        return row->type;
    const ImportRequest *request = body->importer->request;
    if (rehearsal.deferred && request && !request->one_stage)
        importer_defer(body->importer, false, "never runs, and the shape of its rows depends on data");
    build_require(body->b, declared.type.dtype != DT_NONE,
                  "its %s never runs, and does not declare the type of output %d", body->name, output);
    for (int axis = 0; axis < declared.type.rank; axis++)
        declared.type.dims[axis] = MAX(declared.type.dims[axis], 0);
    return declared.type;
}

Value *body_stack(Body *body, int output) {
    Builder *b = body->b;
    const Rows *rows = g_steal_pointer(&body->rows[output]);
    if (rows && !body->arguments) {
        Value **parts = (Value **)rows->entries;
        for (int64_t i = 0; i < rows->count; i++)
            parts[i] = build_unsqueeze(b, parts[i], 0);
        return build_concat(b, parts, (int)rows->count, 0);
    }
    Type row = rows ? rows->type : unmade_row(body, output);
    Tensor *stack = build_tensor(b, row.dtype, dims_insert(b, type_dims(&row), 0, rows ? rows->count : 0));
    if (rows)
        memcpy(stack->data, rows->entries, type_bytes(&stack->type));
    return build_constant(b, stack);
}

bool body_captures_from(const Body *body, const OnnxOp *op) {
    for (int i = 0; i < (int)body->graph->captures->len; i++) {
        const ModelNode *producer =
            model_value(body->importer->env->model, slot_at(body->graph->captures, i))->producer;
        if (producer && producer->op == op)
            return true;
    }
    return false;
}

bool attr_graph_call(OnnxCall *c, const char *name, Value *const *inputs, int input_count, Value **outputs,
                     int output_count) {
    if (!attr_given(c, name))
        return false;
    Body *body = open_inlined(c, name, input_count);
    onnx_require(c, body_output_count(body) == output_count, "its %s has %d outputs, expected %d", name,
                 body_output_count(body), output_count);
    for (int i = 0; i < input_count; i++)
        body_set(body, i, onnx_tensor(c->b, inputs[i]));
    body_run(body);
    for (int i = 0; i < output_count; i++)
        outputs[i] = body_get_tensor(body, i);
    return true;
}
