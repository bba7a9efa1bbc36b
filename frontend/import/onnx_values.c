// Gives slots their IR values. Nothing enters a stage until a node reads it: a constant is imported then, and a value
// from the environment becomes an input, with an assumption about its type and, if need be, its contents.
#include "frontend/import/padding/padding.h"
#include "frontend/model/limits.h"
#include "ir/constant.h"

#include <inttypes.h>

static OnnxValue *new_operand(Builder *b, RunValueKind kind, int count) {
    OnnxValue *operand = build_alloc(b, 1, sizeof *operand + count * sizeof(Value *));
    *operand = (OnnxValue){kind, count, (Value **)(operand + 1)};
    return operand;
}

const OnnxValue *onnx_tensor(Builder *b, Value *value) {
    OnnxValue *operand = new_operand(b, RUN_VALUE_TENSOR, 1);
    operand->items[0] = value;
    return operand;
}

OnnxValue *onnx_sequence(Builder *b, int64_t count) {
    build_require(b, count <= MAX_SEQUENCE_LENGTH, "a sequence of %" PRId64 " tensors is longer than the limit of %d",
                  count, MAX_SEQUENCE_LENGTH);
    return new_operand(b, RUN_VALUE_SEQUENCE, (int)count);
}

const OnnxValue *onnx_nothing(void) {
    static const OnnxValue empty = {.kind = RUN_VALUE_NOTHING};
    return &empty;
}

static void run_value_free(void *run_value) {
    run_value_clear(run_value);
    g_free(run_value);
}

// Takes the run value.
static const OnnxValue *held_sequence(Builder *b, RunValue sequence) {
    OnnxValue *operand = build_alloc(b, 1, sizeof *operand);
    *operand = (OnnxValue){RUN_VALUE_SEQUENCE, run_value_count(&sequence),
                           .held = graph_own(b->graph, g_memdup2(&sequence, sizeof sequence), run_value_free)};
    return operand;
}

Value *sequence_item(Builder *b, const OnnxValue *sequence, int index) {
    return sequence->held ? build_constant(b, run_value_tensor(sequence->held, index)) : sequence->items[index];
}

const OnnxValue *sequence_inserted(Builder *b, const OnnxValue *old, int position, Value *item) {
    if (old->held && position == old->count && item->is_constant)
        return held_sequence(b, run_value_appended(old->held, build_contents(b, item)));
    OnnxValue *sequence = onnx_sequence(b, (int64_t)old->count + 1);
    for (int i = 0; i < sequence->count; i++)
        sequence->items[i] = i == position ? item : sequence_item(b, old, i - (i > position));
    return sequence;
}

const OnnxValue *onnx_value_from_run_value(Builder *b, const RunValue *run_value) {
    if (run_value->kind == RUN_VALUE_SEQUENCE)
        return held_sequence(b, run_value_copy(run_value));
    OnnxValue *operand = new_operand(b, run_value->kind, run_value_count(run_value));
    for (int i = 0; i < operand->count; i++)
        operand->items[i] = build_constant(b, run_value_tensor(run_value, i));
    return operand;
}

void run_value_from_onnx_value(Builder *b, const OnnxValue *operand, RunValue *run_value) {
    run_value_clear(run_value);
    if (operand->held) {
        *run_value = run_value_copy(operand->held);
        return;
    }
    *run_value = run_value_new(operand->kind);
    for (int i = 0; i < operand->count; i++) {
        build_require(b, operand->items[i]->is_constant, "its results cannot be computed between stages");
        GError *error = NULL;
        Tensor *tensor = constant_tensor(operand->items[i], &error);
        if (!tensor)
            build_throw(b, error);
        if (run_value->items)
            g_ptr_array_add(run_value->items, tensor);
        else
            run_value->tensor = tensor;
    }
}

void bind_operand(Importer *importer, Slot slot, const OnnxValue *operand) {
    const OnnxValue ***page = &importer->operands[slot / OPERAND_PAGE];
    if (!*page)
        *page = build_alloc(importer->b, OPERAND_PAGE, sizeof(OnnxValue *));
    (*page)[slot % OPERAND_PAGE] = operand;
    if (operand->kind == RUN_VALUE_TENSOR && !operand->items[0]->name)
        operand->items[0]->name = model_value(importer->env->model, slot)->name;
}

void unbind_operand(Importer *importer, Slot slot) {
    if (bound_operand(importer, slot))
        importer->operands[slot / OPERAND_PAGE][slot % OPERAND_PAGE] = NULL;
}

const OnnxValue *bound_operand(const Importer *importer, Slot slot) {
    const OnnxValue **page = slot == NO_SLOT ? NULL : importer->operands[slot / OPERAND_PAGE];
    return page ? page[slot % OPERAND_PAGE] : NULL;
}

static Assumption *assumption_at(const Importer *importer, int index) {
    return &g_array_index(importer->stage->assumptions, Assumption, index);
}

int assumption_behind(const Importer *importer, const Value *value) {
    void *index;
    return made_by(value, &input_primitive) && g_hash_table_lookup_extended(importer->assumed, value, NULL, &index)
               ? GPOINTER_TO_INT(index)
               : -1;
}

static Tensor *assumed_tensor(const Importer *importer, const Assumption *assumption) {
    return run_value_tensor(&importer->env->at[assumption->slot].run_value, assumption->item);
}

// The contents are copied, since the caller may write to the tensor again.
static Tensor *assume_contents(Importer *importer, Assumption *assumption) {
    GError *error = NULL;
    View view = tensor_view(assumed_tensor(importer, assumption));
    if (!assumption->contents && !(assumption->contents = tensor_from_view(&view, &error)))
        build_throw(importer->b, error);
    return assumption->contents;
}

static Value *assume_tensor(Importer *importer, Slot slot, int item) {
    const Binding *binding = &importer->env->at[slot];
    const char *name = model_value(importer->env->model, slot)->name;
    Graph *graph = importer->b->graph;
    int index = (int)importer->stage->assumptions->len;
    Assumption assumption = {slot, item, binding->run_value.kind,
                             .type = run_value_tensor(&binding->run_value, item)->type,
                             .input = binding->folded ? -1 : (int)graph->inputs->len};
    g_array_append_val(importer->stage->assumptions, assumption);
    if (binding->folded)
        return build_constant(importer->b, assume_contents(importer, assumption_at(importer, index)));
    if (binding->run_value.items)
        name = graph_printf(graph, "%s[%d]", name, item);
    Value *value = build_input(importer->b, name, &assumption.type);
    g_hash_table_insert(importer->assumed, value, GINT_TO_POINTER(index));
    return value;
}

bool holds_long_sequence(const Importer *importer, Slot slot) {
    enum { LONGEST_COMPILED_SEQUENCE = 16 };
    const Binding *binding = &importer->env->at[slot];
    return !importer->request->inputs && !importer->request->one_stage && !binding->constant &&
           !bound_operand(importer, slot) && run_value_count(&binding->run_value) > LONGEST_COMPILED_SEQUENCE;
}

static const OnnxValue *assume(Importer *importer, Slot slot) {
    if (holds_long_sequence(importer, slot))
        importer_defer(importer, false, "reads a long sequence");
    const RunValue *run_value = &importer->env->at[slot].run_value;
    OnnxValue *operand = new_operand(importer->b, run_value->kind, run_value_count(run_value));
    if (run_value->kind != RUN_VALUE_TENSOR) {
        Assumption kind = {slot, -1, run_value->kind, operand->count, .input = -1};
        g_array_append_val(importer->stage->assumptions, kind);
    }
    for (int i = 0; i < operand->count; i++)
        operand->items[i] = assume_tensor(importer, slot, i);
    return run_value->kind == RUN_VALUE_TENSOR ? from_port(importer, slot, operand->items[0]) : operand;
}

// Evaluates what has been built so far, as far as `value` depends on it, with the inputs that it needs as constants.
static Value *specialise_on_ancestors(Importer *importer, Value *value) {
    Builder *b = importer->b;
    int count = value->node->position + 1;
    bool *needed = build_alloc(b, count, sizeof(bool));
    Value **copies = build_alloc(b, b->graph->value_count, sizeof(Value *));
    needed[count - 1] = true;
    for (int position = count - 1; position >= 0; position--) {
        const Node *node = graph_node(b->graph, position);
        for (int i = 0; needed[position] && i < node->op.input_count; i++)
            needed[node->inputs[i]->node->position] |= !node->inputs[i]->is_constant;
    }
    for (int position = 0; position < count; position++) {
        Node *node = graph_node(b->graph, position);
        if (!needed[position])
            continue;
        Value **inputs = build_alloc(b, node->op.input_count + node->op.output_count, sizeof(Value *));
        Value **outputs = inputs + node->op.input_count;
        for (int i = 0; i < node->op.input_count; i++)
            inputs[i] = node->inputs[i]->is_constant ? node->inputs[i] : copies[node->inputs[i]->id];
        if (node->op.primitive != &input_primitive)
            build_op(b, &node->op, inputs, outputs);
        else if (node->outputs == importer->random || !(outputs[0] = specialised(importer, node->outputs)))
            return NULL;
        for (int i = 0; i < node->op.output_count; i++)
            copies[node->outputs[i].id] = outputs[i];
    }
    return copies[value->id]->is_constant ? copies[value->id] : NULL;
}

Value *specialised(Importer *importer, Value *value) {
    if (value->is_constant || !importer->stage)
        return value->is_constant ? value : NULL;
    int index = assumption_behind(importer, value);
    if (index < 0 && !importer->request->one_stage)
        return NULL;
    if (importer->request->types_only) {
        importer->stage->needs_values = true;
        return NULL;
    }
    return index >= 0 ? build_constant(importer->b, assume_contents(importer, assumption_at(importer, index)))
                      : specialise_on_ancestors(importer, value);
}

// The first input of a constant node that another node must be imported for, starting the search at `*next`.
static const ModelNode *missing_producer(const Importer *importer, const ModelNode *node, int *next) {
    for (; *next < node->read_count; ++*next) {
        Slot slot = node->reads[*next];
        if (slot != NO_SLOT && !bound_operand(importer, slot) && model_value(importer->env->model, slot)->producer)
            return model_value(importer->env->model, slot)->producer;
    }
    return NULL;
}

// Imports a constant node after those that it reads. The stack is explicit because a chain of them may be long.
static void import_constant_node(Importer *importer, const ModelNode *node) {
    struct Pending {
        const ModelNode *node;
        int next_read;
        struct Pending *below;
    } *top = &(struct Pending){node, 0, NULL};
    while (top) {
        const ModelNode *producer = missing_producer(importer, top->node, &top->next_read);
        if (producer) {
            struct Pending *above = build_alloc(importer->b, 1, sizeof *above);
            *above = (struct Pending){producer, 0, top};
            top = above;
        } else {
            import_node(importer, top->node);
            top = top->below;
        }
    }
}

const OnnxValue *operand_of(Importer *importer, Slot slot) {
    const OnnxValue *operand = bound_operand(importer, slot);
    if (operand)
        return operand;
    const Binding *binding = &importer->env->at[slot];
    const ModelValue *value = model_value(importer->env->model, slot);
    bool present = binding->run_value.tensor || binding->run_value.kind != RUN_VALUE_TENSOR;
    if (present)
        operand = binding->constant || !importer->stage ? onnx_value_from_run_value(importer->b, &binding->run_value)
                                                        : assume(importer, slot);
    else if (!binding->constant)
        build_fail(importer->b, "\"%s\" has no value", value->name);
    else if (value->producer)
        import_constant_node(importer, value->producer);
    else
        operand = onnx_tensor(importer->b, initializer_constant(importer->b, importer->env->model, value->initializer,
                                                                value->sparse_initializer));
    if (operand)
        bind_operand(importer, slot, operand);
    return bound_operand(importer, slot);
}
