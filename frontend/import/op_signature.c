// Checks a node's inputs against its op's signature, whose notation frontend/op.h describes.
#include "frontend/import/importer.h"

#include <string.h>

typedef struct {
    const char *name;
    int name_length;
    char kind;
    int min_rank, max_rank;
    InputUse use;
    bool optional, repeats;
} Parameter;

// Reads the next word, and returns false at the end. Signatures are part of the program, so they are trusted.
static bool next_parameter(const char **cursor, Parameter *parameter) {
    const char *at = *cursor + strspn(*cursor, " ");
    if (!*at)
        return false;
    const char *colon = strchr(at, ':');
    *parameter = (Parameter){at, (int)(colon - at), colon[1], 0, MAX_RANK};
    for (at = colon + 2; *at && *at != ' '; at++) {
        if (g_ascii_isdigit(*at))
            parameter->min_rank = parameter->max_rank = *at - '0';
        parameter->max_rank = *at == '+' ? MAX_RANK : parameter->max_rank;
        parameter->min_rank = *at == '-' ? 0 : parameter->min_rank;
        const char *marks = "~=!", *mark = strchr(marks, *at);
        parameter->use = mark ? USE_LAYER + (mark - marks) : parameter->use;
        parameter->optional |= *at == '?';
        parameter->repeats |= *at == '*';
    }
    *cursor = at;
    return true;
}

static G_NORETURN void refuse(OnnxCall *c, int input, const Parameter *parameter, const char *found,
                              const char *expected) {
    build_fail(c->b, "input %d (%.*s) is %s, expected %s", input, parameter->name_length, parameter->name, found,
               expected);
}

static void check_kind(OnnxCall *c, int input, const Parameter *parameter) {
    static const struct {
        char letter;
        DTypeKind kinds;
        const char *text;
    } kinds[] = {
        {'f', KIND_FLOAT, "floating-point numbers"},
        {'n', KIND_NUMBER, "numbers"},
        {'i', KIND_INTEGER, "integers"},
        {'b', KIND_BOOL, "booleans"},
        {'s', KIND_STRING, "strings"},
    };
    const Value *value = c->in[input];
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
        if (kinds[i].letter == g_ascii_tolower(parameter->kind) && !(dtype_kind(dtype_of(value)) & kinds[i].kinds))
            refuse(c, input, parameter, type_text(&value->type).text, kinds[i].text);
}

static void check_rank(OnnxCall *c, int input, const Parameter *parameter) {
    const Value *value = c->in[input];
    int nearest = CLAMP(rank_of(value), parameter->min_rank, parameter->max_rank);
    if (nearest == rank_of(value))
        return;
    const char *bound = parameter->min_rank == parameter->max_rank ? ""
                        : nearest == parameter->min_rank           ? " or more"
                                                                   : " or less";
    refuse(c, input, parameter, type_text(&value->type).text, graph_printf(c->b->graph, "rank %d%s", nearest, bound));
}

// `leaders` has, for each upper-case kind, the first input of that kind.
static void check_input(OnnxCall *c, int input, const Parameter *parameter, const Value **leaders) {
    const OnnxValue *operand = input_onnx_value(c, input);
    if (!operand) {
        onnx_require(c, parameter->optional, "input %d (%.*s) is missing", input, parameter->name_length,
                     parameter->name);
        return;
    }
    if (parameter->kind == 'x')
        return;
    if (operand->kind != RUN_VALUE_TENSOR)
        refuse(c, input, parameter, run_value_kind_text(operand->kind), "a tensor");
    check_kind(c, input, parameter);
    check_rank(c, input, parameter);
    if (!g_ascii_isupper(parameter->kind))
        return;
    const Value **leader = &leaders[parameter->kind - 'A'];
    *leader = *leader ? *leader : c->in[input];
    if (dtype_of(*leader) != dtype_of(c->in[input]))
        refuse(c, input, parameter, type_text(&c->in[input]->type).text,
               graph_printf(c->b->graph, "the element type %s of the inputs before it", dtype_name(dtype_of(*leader))));
}

static int inputs_end(const OnnxCall *c, int first, const Parameter *parameter) {
    return parameter->repeats ? MAX(c->input_count, first + 1) : first + 1;
}

void check_signature(OnnxCall *c) {
    const Value *leaders['Z' - 'A' + 1] = {0};
    Parameter parameter;
    int input = 0;
    for (const char *cursor = c->op->inputs; next_parameter(&cursor, &parameter);)
        for (int end = inputs_end(c, input, &parameter); input < end; input++)
            check_input(c, input, &parameter, leaders);
    for (int extra = input; extra < c->input_count; extra++)
        onnx_require(c, !input_onnx_value(c, extra), "it has %d inputs, expected at most %d", c->input_count, input);
}

void require_contents(OnnxCall *c) {
    Parameter parameter;
    int input = 0;
    for (const char *cursor = c->op->inputs; strchr(cursor, '!') && next_parameter(&cursor, &parameter);)
        for (int end = inputs_end(c, input, &parameter); input < end; input++)
            if (parameter.use == USE_CONTENTS)
                input_contents(c, input);
}

InputUse onnx_input_use(const OnnxOp *op, int input) {
    Parameter parameter;
    for (const char *cursor = op->inputs; next_parameter(&cursor, &parameter); input--)
        if (input == 0 || parameter.repeats)
            return parameter.use;
    return USE_ANY;
}
