// Ops whose results have sizes that depend on the data, and ops on strings.
#include "tests/frontend/ops/nodes.h"
#include "tests/support/sessions.h"

TEST(nonzero_counts_nan_but_not_negative_zero) {
    assert_node_gives("NonZero 13", "f32[2,2] -0.0,nan,3,0", "i64[2,2] 0,1,1,0");
    assert_node_gives("NonZero 13", "f32[3]", "i64[1,0]");
}

TEST(a_condition_may_be_short_but_may_not_select_past_the_end) {
    assert_node_gives("Compress 11 axis=1", "f32[2,3] 1,2,3,4,5,6; bool[2] 0,1", "f32[2,1] 2,5");
    assert_node_refused("Compress 11", "f32[2]; bool[3] 0,0,1", "selects entry 2");
}

TEST(unique_gives_first_places_in_either_order) {
    assert_node_gives("Unique 11", "i32[4] 5,-1,5,2", "i32[3] -1,2,5; i64[3] 1,3,0; i64[4] 2,0,2,1; i64[3] 1,1,2");
    assert_node_gives("Unique 11 sorted=0", "i32[4] 5,-1,5,2",
                      "i32[3] 5,-1,2; i64[3] 0,1,3; i64[4] 0,1,0,2; i64[3] 2,1,1");
}

TEST(only_a_box_that_is_kept_suppresses_others) {
    // Each box overlaps the next by a third of their union.
#define CHAIN "f32[1,3,4] 0,0,1,2,0,1,1,3,0,2,1,4; f32[1,1,3] 3,2,1; i64[] 9223372036854775807; "
    assert_node_gives("NonMaxSuppression 11", CHAIN "f32[] 0.3", "i64[2,3] 0,0,0,0,0,2");
    assert_node_gives("NonMaxSuppression 11", CHAIN "f32[] 0.4; f32[] 1", "i64[2,3] 0,0,0,0,0,1");
}

TEST(splitting_keeps_empty_pieces_only_between_delimiters) {
    assert_node_gives("StringSplit 20 delimiter=-", "string[2] a--b,c", "string[2,3] a,,b,c,,; i64[2] 3,1");
    assert_node_gives("StringSplit 20 maxsplit=1", "string[1] a  b c", "string[1,2] a,b c; i64[1] 2");
}

TEST(stop_words_match_in_any_case) {
    assert_node_gives("StringNormalizer 10 stopwords={the} case_change_action=UPPER", "string[2] The,été",
                      "string[1] ÉTÉ");
}

TEST(ngrams_may_skip_tokens_but_a_single_token_counts_once) {
    assert_node_gives("TfIdfVectorizer 9 mode=TF min_gram_length=1 max_gram_length=2 max_skip_count=1 "
                      "pool_int64s=[7,7,8] ngram_counts=[0,1] ngram_indexes=[1,0]",
                      "i64[4] 7,7,8,8", "f32[2] 3,2");
}

#define TOKENIZER "com.microsoft::Tokenizer 1 pad_value=_ "

TEST(a_token_is_the_longest_match) {
    assert_node_gives(TOKENIZER "mark=0 mincharnum=1 tokenexp=a|ab", "string[2] ab a,b", "string[2,2] ab,a,_,_");
    assert_node_gives(TOKENIZER "mark=0 mincharnum=1 tokenexp=a?(ab)?", "string[1] ab", "string[1,1] ab");
    assert_node_gives(TOKENIZER "mark=0 mincharnum=2 tokenexp=\\pL+", "string[1] é été", "string[1,1] été");
}

TEST(each_separator_cuts_what_the_one_before_left) {
    assert_node_gives(TOKENIZER "mark=1 mincharnum=1 separators={-+,x}", "string[1,2] a--bxc,x",
                      "string[1,2,5] \x02,a,b,c,\x03,\x02,\x03,_,_,_");
    assert_node_gives(TOKENIZER "mark=1 mincharnum=1 separators={x}", "string[1] x", "string[1,0]");
}

// As sklearn.utils.murmurhash3_32 gives them.
TEST(hashes_are_murmurhash3) {
    assert_node_gives("com.microsoft::MurmurHash3 1", "i32[1] 3", "u32[1] 847579505");
    assert_node_gives("com.microsoft::MurmurHash3 1 positive=0", "string[2] foo,abcde", "i32[2] -156908512,-392455434");
    assert_node_gives("com.microsoft::MurmurHash3 1 positive=0 seed=42", "string[1] foo", "i32[1] -1322301282");
}

// Kept boxes are tested several at a time, so there are more here than go together. Each comes twice.
TEST(suppression_remembers_every_box_that_it_kept) {
    enum { PLACES = 37 };
    g_autoptr(GString) boxes = g_string_new(NULL), scores = g_string_new(NULL), kept = g_string_new(NULL);
    for (int i = 0; i < 2 * PLACES; i++) {
        const char *comma = i ? ", " : "";
        g_string_append_printf(boxes, "%s-1, %d, 1, %d", comma, 2 * (i % PLACES) - 1, 2 * (i % PLACES) + 1);
        g_string_append_printf(scores, "%s%d", comma, -i);
        if (i < PLACES)
            g_string_append_printf(kept, "%s0, 0, %d", comma, i);
    }
    g_autofree char *inputs = g_strdup_printf("f32[1,74,4] {%s}; f32[1,1,74] {%s}", boxes->str, scores->str);
    g_autofree char *expected = g_strdup_printf("i64[37,3] {%s}", kept->str);
    assert_model_gives("(b: f32[1,74,4], s: f32[1,1,74]) -> (y) { most = i64[] {99}; overlap = f32[] {0.5};"
                       "y = NonMaxSuppression(b, s, most, overlap); }",
                       inputs, expected);
}
