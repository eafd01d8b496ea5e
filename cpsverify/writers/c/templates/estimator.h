/* The measured variables. */
typedef enum {
{% for constant, number in estimator.constants %}
    {{ constant }} = {{ number }}{{ "," if not loop.last else "" }}
{% endfor %}
} {{ names.variable }};

/* What {{ names.step }} carries from one call to the next. It must start as all zeros. */
typedef struct {
    /* After CPSVERIFY_MISMATCH: the variable, its instance as numbered in the model, and two disjoint intervals. */
    {{ names.variable }} variable;
    int32_t index[{{ estimator.index_count }}];
    double predicted[2], sampled[2];
    /* The rest is private. */
    int32_t size, current;
    double window;
    double inputs[{{ estimator.input_capacity }}];
    double estimates[2][{{ estimator.estimate_capacity }}];
} {{ names.state }};

/* As {{ names.check }}, or CPSVERIFY_MISMATCH if no run of the model leads from the earlier samples to `*params`.
 * All readings were taken within `window` seconds; `elapsed` is the time since the previous call's window began.
 * Any result but a go resets the state. */
cpsverify_result {{ names.step }}({{ names.state }} *state, const {{ names.params }} *params, double elapsed, double window);

/* Forgets the earlier samples. Call it when the plant has not followed the model since the last go. */
void {{ names.reset }}({{ names.state }} *state);
