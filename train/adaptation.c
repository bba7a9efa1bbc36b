#include "train/adaptation.h"

#include "api/options.h"
#include "api/session/internal.h"
#include "frontend/files/tensor_file.h"

static void edit_for_training(ModelEdit *edit, const void *data) {
    const Adaptation *a = data;
    if (a->head)
        head_apply(a->head, edit);
    if (a->lora)
        lora_apply(a->lora, edit);
}

static void edit_for_writing(ModelEdit *edit, const void *data) {
    const Adaptation *a = data;
    if (a->head)
        head_apply(a->head, edit);
    for (char **pair = a->metadata; pair && *pair; pair += 2)
        edit_set_metadata(edit, pair[0], pair[1]);
}

static bool add_head(Adaptation *a, Session *session, int64_t classes, GError **error) {
    const char *output = g_array_index(session_outputs(session), ValueInfo, 0).name;
    if (!(a->head = head_new(a->original, output, classes, session->seed, session->notes, error))) {
        g_prefix_error(error, "--new-head: ");
        return false;
    }
    for (guint i = 0; i < a->head->tensors->len; i++)
        strv_append(&a->new_weights, g_array_index(a->head->tensors, NamedTensor, i).name);
    return true;
}

static bool add_lora(Adaptation *a, Session *session, const AdaptationOptions *o, GError **error) {
    a->lora = lora_new(a->original, o->lora_rank, o->train, o->freeze, a->head, session->seed, session->notes, error);
    if (a->lora)
        lora_list_factors(a->lora, &a->new_weights);
    else
        g_prefix_error(error, "--lora: ");
    return a->lora != NULL;
}

// The session's weight store goes on releasing the pages of the original, whose files hold the weights of both.
static bool replace_model(const Adaptation *a, Session *session, GError **error) {
    OnnxModel *edited = model_edited(a->original, edit_for_training, a, error);
    if (!edited)
        return false;
    model_unref(session->model);
    session->model = edited;
    return session_configure(session, &session->options, error);
}

Adaptation *adaptation_new(Session *session, const AdaptationOptions *options, GError **error) {
    g_autoptr(Adaptation) a = g_new(Adaptation, 1);
    *a = (Adaptation){model_ref(session->model), .metadata = g_strdupv(options->metadata)};
    bool adapted = (!options->classes || add_head(a, session, options->classes, error)) &&
                   (!options->lora_rank || add_lora(a, session, options, error)) &&
                   (!a->new_weights || replace_model(a, session, error));
    return adapted ? g_steal_pointer(&a) : NULL;
}

void adaptation_free(Adaptation *a) {
    g_strfreev(a->new_weights);
    g_strfreev(a->metadata);
    g_clear_pointer(&a->lora, lora_free);
    g_clear_pointer(&a->head, head_free);
    model_unref(a->original);
    g_free(a);
}

bool adaptation_write(const Adaptation *a, const GArray *values, const char *path, GError **error) {
    g_autoptr(GArray) all = named_tensors_new();
    for (guint i = 0; i < values->len; i++)
        named_tensors_add(all, g_array_index(values, NamedTensor, i).name,
                          g_array_index(values, NamedTensor, i).tensor);
    return (!a->lora || lora_merge(a->lora, a->original, all, error)) &&
           model_write(a->original, edit_for_writing, a, all, path, error);
}
