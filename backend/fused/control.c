// if:   unless the condition holds, jump to A;  first body;  jump to B;  A: second body;  B:
// loop: A: unless the condition holds, jump to B;  body;  jump to A;  B:
#include "backend/fused/control.h"

#include "ir/ops/control.h"

void lower_to_jumps(Assembler *assembler, const Node *node, const Operand *condition, LowerBody *lower_body,
                    void *data) {
    Graph *const *bodies = node_control(node)->bodies;
    int test = assembler_jump(assembler, condition, 0);
    lower_body(data, bodies[0]);
    int onwards = assembler_jump(assembler, NULL, test);
    assembler_retarget(assembler, test, assembler_label(assembler));
    if (node->op.primitive == &loop_primitive)
        return;
    lower_body(data, bodies[1]);
    assembler_retarget(assembler, onwards, assembler_label(assembler));
}
