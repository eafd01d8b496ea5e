
/* The estimator, translated from cpsverify.conformance. It can only turn a result into CPSVERIFY_MISMATCH. */

{% for definition in estimator.definitions %}
{{ definition }}
{% endfor %}
{% for name, type, entries in estimator.tables if entries %}
static const {{ type }} cpsverify_program_{{ name }}[] = {
{{ entries | initializer }}
};

{% endfor %}
static const cpsverify_estimator_range cpsverify_program_registers[] = {
{{ estimator.registers | initializer }}
};

static const cpsverify_estimator_program cpsverify_program = {
{% for name, type, entries in estimator.tables if entries %}
    .{{ name }} = {cpsverify_program_{{ name }}, {{ entries | length }}},
{% endfor %}
    .setup = {{ estimator.setup }},
{% for name in ["width", "tube_width", "mode_count", "is_coupled"] %}
    .{{ name }} = {{ estimator.program[name] | lower }},
{% endfor %}
};

/* Fills the inputs from a valid request. */
static void cpsverify_read_inputs(const {{ names.params }} *params, double *inputs, int32_t *offsets)
{
    int32_t count = 0;
    (void)params;
    (void)inputs;
    offsets[0] = count;
{% for field, field_index, table in estimator.inputs %}
{% if field %}
    for (int32_t offset = 0; offset < {{ field.size.code if field.size else 1 }}; ++offset) {
        inputs[count++] = cpsverify_read(params, {{ field_index }}, (uint32_t)offset);
    }
{% else %}
{% for value in table %}
    inputs[count++] = {{ value | double }};
{% endfor %}
{% endif %}
    offsets[{{ loop.index }}] = count;
{% endfor %}
}

void {{ names.reset }}({{ names.state }} *state)
{
    state->size = 0;
}

/* Returns the size of the new estimate, or a negative number. */
static int32_t cpsverify_update_state({{ names.state }} *state, const {{ names.params }} *params, double elapsed, double window,
                                      double *report)
{
{% for name, is_integer, size in estimator.buffers %}
    {{ "int32_t" if is_integer else "cpsverify_estimator_range" }} {{ name }}[{{ size or 1 }}];
{% endfor %}
    int32_t offsets[{{ estimator.inputs | length + 1 }}];
    cpsverify_estimator_workspace work = {
{% for name, is_integer, size in estimator.buffers %}
        { {{- name }}, {{ size }}},
{% endfor %}
        0, 0, 0, 0, 0, 0, 0, 0
    };
    cpsverify_estimator_request request = {
        {state->inputs, {{ estimator.input_capacity }}}, {offsets, {{ estimator.inputs | length + 1 }}}, 0, {NULL, 0}, 0, elapsed, window, state->window
    };
    const cpsverify_estimator_float_list previous = {state->estimates[state->current != 0], state->size};
    const cpsverify_estimator_float_list output = {state->estimates[state->current == 0], {{ estimator.estimate_capacity }}};
    const cpsverify_estimator_float_list report_list = {report, {{ estimator.report_size + estimator.index_count }}};
    for (int32_t offset = 0; offset < work.registers.length; ++offset) {
        registers[offset] = cpsverify_program_registers[offset];
    }
    cpsverify_read_inputs(params, state->inputs, offsets);
    request.recent_count = offsets[{{ estimator.recent_input_count }}];
    cpsverify_estimator_count_all_instances(&cpsverify_program, &request, &work);
    return cpsverify_estimator_update_estimate(&cpsverify_program, &request, &work, previous, output, report_list);
}

cpsverify_result {{ names.step }}({{ names.state }} *state, const {{ names.params }} *params, double elapsed, double window)
{
    double report[{{ estimator.report_size + estimator.index_count }}];
    const cpsverify_result result = {{ names.check }}(params);
    if (state == NULL) {
        return CPSVERIFY_INVALID;
    }
    const bool is_state_valid = state->size >= 0 && state->size <= {{ estimator.estimate_capacity }};
    if (result == CPSVERIFY_INVALID || !is_state_valid || !(elapsed >= 0 && elapsed <= 1e9 && window >= 0 && window <= 1e9)) {
        {{ names.reset }}(state);
        return CPSVERIFY_INVALID;
    }
    for (int32_t dimension = 0; dimension < {{ estimator.index_count }}; ++dimension) {
        report[{{ estimator.report_size }} + dimension] = 0;
    }
    const int32_t size = cpsverify_update_state(state, params, elapsed, window, report);
    state->size = result == CPSVERIFY_GO && size > 0 ? size : 0;
    state->current = state->current == 0;
    state->window = window;
    if (size != {{ estimator.mismatch_code }}) {
        return size > 0 ? result : CPSVERIFY_UNPROVED;
    }
    state->variable = ({{ names.variable }})(int32_t)(report[0] * {{ estimator.program.width }} + report[1]);
    for (int32_t end = 0; end < 2; ++end) {
        state->predicted[end] = report[2 + end];
        state->sampled[end] = report[4 + end];
    }
    for (int32_t dimension = 0; dimension < {{ estimator.index_count }}; ++dimension) {
        const double index = report[{{ estimator.report_size }} + dimension];
        state->index[dimension] = (int32_t)(index < 0 ? index - 0.5 : index + 0.5);
    }
    return CPSVERIFY_MISMATCH;
}
