// Select: the likeliest tokens and their log-probabilities, best first.
//
// The int8 logits only draw up a shortlist, which is scored again with the fp32 weights.

#include "operator.h"
#include "vectors.h"

enum { MIN_SHORTLIST = 8 };

typedef struct {
    const float *logits, *hidden, *generator, *bias;
    const int32_t *wanted;
    int64_t vocabulary, width, longest;
    int32_t *tokens;
    float *scores;
} Selection;

// Put a token into a sorted list, at `place` or before it. Among equals, the first stays first.
static void rank(int32_t *tokens, float *scores, int64_t place, int32_t token, float score) {
    for (; place && scores[place - 1] < score; place--) {
        tokens[place] = tokens[place - 1];
        scores[place] = scores[place - 1];
    }
    tokens[place] = token;
    scores[place] = score;
}

static void shortlist(const float *logits, int64_t size, int64_t count, int32_t *tokens,
                      float *scores) {
    for (int64_t token = 0; token < count; token++)
        rank(tokens, scores, token, token, logits[token]);
    for (int64_t at = count; at < size; at += LANES) {
        Vector better =
            _mm256_cmp_ps(load_some(logits + at, size - at), all(scores[count - 1]), _CMP_GT_OQ);
        if (!_mm256_movemask_ps(better)) continue;
        for (int64_t token = at; token < least(at + LANES, size); token++)
            if (logits[token] > scores[count - 1])
                rank(tokens, scores, count - 1, token, logits[token]);
    }
}

static float sum_of_exponentials(const float *logits, int64_t size, float peak) {
    Vector sum = all(0);
    int64_t at = 0;
    for (; at + LANES <= size; at += LANES) sum += exponential(load(logits + at) - peak);
    Vector rest = keep_first(size - at, load_some(logits + at, size - at) - peak, -INFINITY);
    return total(sum + exponential(rest));
}

static float dot(const float *a, const float *b, int64_t width) {
    Vector sum = all(0);
    for (int64_t at = 0; at < width; at += LANES)
        sum = multiply_add(load_some(a + at, width - at), load_some(b + at, width - at), sum);
    return total(sum);
}

static int64_t shortlist_length(const Selection *s, int64_t row) {
    return least(most(s->wanted[row], MIN_SHORTLIST), s->vocabulary);
}

static void select_row(void *job, size_t row) {
    const Selection *s = job;
    const float *logits = s->logits + row * s->vocabulary;
    int32_t *tokens = s->tokens + row * s->longest;
    float *scores = s->scores + row * s->longest;
    int64_t count = shortlist_length(s, row), bytes = s->width * sizeof(float);
    shortlist(logits, s->vocabulary, count, tokens, scores);
    for (int64_t i = 0; i < count; i++) prefetch(s->generator + tokens[i] * s->width, bytes);

    float peak = scores[0];
    double sum = sum_of_exponentials(logits, s->vocabulary, peak), exact_sum = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t token = tokens[i];
        float exact = dot(s->generator + token * s->width, s->hidden + row * s->width, s->width);
        if (s->bias) exact += s->bias[token];
        // Only so many are corrected in the sum, so that asking for more changes no score.
        if (i < MIN_SHORTLIST) {
            sum -= exp(scores[i] - peak);
            exact_sum += exp(exact - peak);
        }
        rank(tokens, scores, i, token, exact);
    }
    double normaliser = peak + log((sum < 0 ? 0 : sum) + exact_sum);
    for (int64_t i = 0; i < count; i++) scores[i] -= normaliser;
    for (int64_t i = count; i < s->longest; i++) tokens[i] = 0, scores[i] = -INFINITY;
}

static Fault select_tokens(Call *call, const Tensor *in) {
    Tensor logits = in[0], hidden = in[1], generator = in[2], wanted = in[3], bias = in[4];
    Selection s = {logits.data,
                   hidden.data,
                   generator.data,
                   bias.data,
                   wanted.data,
                   .vocabulary = logits.shape[1],
                   .width = hidden.shape[1]};
    int64_t rows = logits.shape[0];
    if (hidden.shape[0] != rows || wanted.shape[0] != rows || generator.shape[1] != s.width ||
        generator.shape[0] != s.vocabulary || (bias.shape && bias.shape[0] != s.vocabulary) ||
        !s.vocabulary)
        return MISMATCH;
    for (int64_t row = 0; row < rows; row++) s.longest = most(s.longest, shortlist_length(&s, row));
    s.tokens = output(call, 0, rows, s.longest);
    s.scores = output(call, 1, rows, s.longest);
    if (!s.tokens || !s.scores) return NO_MEMORY;
    in_parallel(call, select_row, rows, &s);
    return NULL;
}

const Operator SELECT = {
    "Select",
    select_tokens,
    {
        {FLOAT, 2},                    // Rough logits, [rows, vocabulary].
        {FLOAT, 2},                    // What they were made from, [rows, width].
        {FLOAT, 2},                    // The generator's weights, [vocabulary, width].
        {INT32, 1},                    // How many tokens each row wants.
        {FLOAT, 1, .optional = true},  // The generator's bias.
    },
    {INT32, FLOAT},  // Each [rows, the longest shortlist].
};
