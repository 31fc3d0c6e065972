// Select: the likeliest tokens and their log-probabilities, best first.
//
// The rough logits only draw up a shortlist, which is scored again with the checkpoint's weights.

#include "operator.h"
#include "vectors.h"

enum { MIN_SHORTLIST = 8 };

typedef struct {
    const float *logits, *hidden, *bias;
    const char *generator;
    Element element;  // Of the generator.
    float softcap;
    const int32_t *wanted;
    int64_t vocabulary, width, row_bytes, longest;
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
        if (!any(is_less(all(scores[count - 1]), load_some(logits + at, size - at)))) continue;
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

static Vector load_weights(Element element, const char *row, int64_t at, int64_t left) {
    if (element == FLOAT) return load_some((const float *)row + at, left);
    Half some[LANES] = {0};
    const Half *from = (const Half *)row + at;
    if (left < LANES) from = memcpy(some, from, left * sizeof(Half));
    return element == HALF ? widen(from) : widen_bfloat(from);
}

static float exact_logit(const Selection *s, int64_t row, int32_t token) {
    const char *weights = s->generator + token * s->row_bytes;
    const float *hidden = s->hidden + row * s->width;
    Vector sum = all(0);
    for (int64_t at = 0, left = s->width; left > 0; at += LANES, left -= LANES)
        sum = multiply_add(load_weights(s->element, weights, at, left),
                           load_some(hidden + at, left), sum);
    float logit = total(sum) + (s->bias ? s->bias[token] : 0);
    return s->softcap ? soft_cap(all(logit), s->softcap)[0] : logit;
}

static int64_t shortlist_length(const Selection *s, int64_t row) {
    return least(most(s->wanted[row], MIN_SHORTLIST), s->vocabulary);
}

static void select_row(void *job, size_t row) {
    const Selection *s = job;
    const float *logits = s->logits + row * s->vocabulary;
    int32_t *tokens = s->tokens + row * s->longest;
    float *scores = s->scores + row * s->longest;
    int64_t count = shortlist_length(s, row);
    shortlist(logits, s->vocabulary, count, tokens, scores);
    for (int64_t i = 0; i < count; i++)
        prefetch(s->generator + tokens[i] * s->row_bytes, s->row_bytes);

    float peak = scores[0];
    double sum = sum_of_exponentials(logits, s->vocabulary, peak), exact_sum = 0;
    for (int64_t i = 0; i < count; i++) {
        int32_t token = tokens[i];
        float exact = exact_logit(s, row, token);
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
    Selection s = {
        .logits = logits.data,
        .hidden = hidden.data,
        .bias = bias.data,
        .generator = generator.data,
        .element = generator.element,
        .softcap = float_or(in[5], 0),
        .wanted = wanted.data,
        .vocabulary = logits.shape[1],
        .width = hidden.shape[1],
        .row_bytes = hidden.shape[1] * (generator.element == FLOAT ? sizeof(float) : sizeof(Half)),
    };
    if (s.element != FLOAT && s.element != HALF && s.element != BFLOAT) return MISMATCH;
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
        {ANY, 2},                      // The generator's weights, [vocabulary, width].
        {INT32, 1},                    // How many tokens each row wants.
        {FLOAT, 1, .optional = true},  // The generator's bias.
        {FLOAT, 0, .optional = true},  // The cap on the logits, which the rough ones have already.
    },
    {INT32, FLOAT},  // Each [rows, the longest shortlist].
};
