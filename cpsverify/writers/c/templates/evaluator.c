enum {
{% for operation in operations %}
    CPSVERIFY_OP_{{ operation }},
{% endfor %}
    CPSVERIFY_MAX_GAP = {{ max_gap }}
};

typedef struct {
    double slots[CPSVERIFY_SLOT_COUNT]; /* The first hold the instance's index. */
    int32_t index[CPSVERIFY_INDEX_COUNT];
    uint32_t sizes[sizeof cpsverify_parameters / sizeof cpsverify_parameters[0]];
    const void *params;
} cpsverify_machine;

/* Booleans and enumerations are read as bytes, so that any bit pattern is defined. */
static inline double cpsverify_read(const void *params, size_t parameter, uint32_t offset)
{
    const size_t size = cpsverify_parameters[parameter].element_size;
    const unsigned char *const bytes = (const unsigned char *)params + cpsverify_parameters[parameter].offset + offset * size;
    union { unsigned char bytes[4]; uint16_t half; uint32_t word; } copy = { {0} };
    if (cpsverify_parameters[parameter].kind == CPSVERIFY_REAL) {
        return *(const double *)(const void *)bytes;
    }
    if (cpsverify_parameters[parameter].kind == CPSVERIFY_SIGNED) {
        return *(const int32_t *)(const void *)bytes;
    }
    for (size_t byte = 0; byte < sizeof copy.bytes && byte < size; ++byte) {
        copy.bytes[byte] = bytes[byte];
    }
    return size == 1 ? copy.bytes[0] : size == 2 ? copy.half : size == 4 ? (double)copy.word : -1.0;
}

{% if "ELEMENT" in tables.operations or "TABLE" in tables.operations %}
/* An index that is out of range reads the first element: another condition of the same proof fails there. */
static uint32_t cpsverify_to_offset(double index, uint32_t size)
{
    const uint32_t offset = index >= 1.0 && index <= 1e9 ? (uint32_t)(int32_t)index - 1 : 0;
    return offset < size ? offset : 0;
}
{% endif %}
{% if "FIND" in tables.operations %}

/* Returns the 1-based index of the element with this `rank` among those that equal `value`, or 0. */
static double cpsverify_find(const cpsverify_machine *machine, size_t parameter, double value, double rank)
{
    for (uint32_t offset = 0; offset < cpsverify_parameters[parameter].capacity && offset < machine->sizes[parameter]; ++offset) {
        if (cpsverify_read(machine->params, parameter, offset) == value && --rank == 0.0) {
            return offset + 1;
        }
    }
    return 0.0;
}
{% endif %}
{% if "NOT_NEGATIVE" in tables.operations %}

/* Returns the denominator of `value` if it is a decimal of at most 15 digits, which is then how it prints too. */
static double cpsverify_get_denominator(double value)
{
    double denominator = 1.0, limit = 1e15;
    for (int digits = 0; digits <= 10 && value < limit && value > -limit; ++digits) {
        if ((double)(int64_t)(value * denominator) == value * denominator) {
            return denominator;
        }
        denominator *= 2.0;
        limit /= 10.0;
    }
    return DBL_MAX;
}

/* A rational within 2 * error of zero is zero if its denominator is below 1 / (2 * error). `factor` has that 2. */
static bool cpsverify_is_zero(const double *slots, double error, double factor, const cpsverify_word *inputs, size_t count)
{
    for (size_t input = 0; input < count; ++input) {
        const double denominator = cpsverify_get_denominator(slots[inputs[input]]);
        if (denominator == DBL_MAX) {
            return false;
        }
        factor *= denominator;
    }
    return error * factor < 1.0;
}
{% endif %}

/* Runs the segment at `start`, and returns whether it reaches END. Each pass moves forward in the constant code. */
static bool cpsverify_run(cpsverify_machine *machine, size_t start)
{
    double *const slots = machine->slots;
    const cpsverify_word *const end = cpsverify_code + sizeof cpsverify_code / sizeof cpsverify_code[0];
    const cpsverify_word *alternative = end;
    (void)alternative; /* The code may have no test. */
    for (const cpsverify_word *word = cpsverify_code + start; word < end;) {
        switch (word[0]) {
        case CPSVERIFY_OP_END:
            return true;
        case CPSVERIFY_OP_TRY:
            alternative = word + 256 * (size_t)word[1] + word[2];
            word += 3;
            break;
        case CPSVERIFY_OP_SUM: {
            const size_t count = word[3];
            double sum = cpsverify_constants[word[2]];
            for (size_t term = 0; term < count; ++term) {
                sum += cpsverify_constants[word[4 + 2 * term]] * slots[word[5 + 2 * term]];
            }
            slots[word[1]] = sum;
            word += 4 + 2 * count;
            break;
        }
{% for operation, length, expression in [
    ("AFFINE", 5, "cpsverify_constants[word[2]] + cpsverify_constants[word[3]] * slots[word[4]]"),
    ("PARAMETER", 3, "cpsverify_read(machine->params, word[2], 0)"),
    ("ELEMENT", 4, "cpsverify_read(machine->params, word[2], cpsverify_to_offset(slots[word[3]], machine->sizes[word[2]]))"),
    ("TABLE", 5, "cpsverify_constants[word[2] + cpsverify_to_offset(slots[word[4]], word[3])]"),
    ("FIND", 5, "cpsverify_find(machine, word[2], slots[word[3]], slots[word[4]])"),
    ("MULTIPLY", 4, "slots[word[2]] * slots[word[3]]"),
    ("DIVIDE", 4, "slots[word[3]] == 0.0 ? cpsverify_get_nan() : slots[word[2]] / slots[word[3]]"),
    ("MAX", 4, "slots[word[2]] > slots[word[3]] || slots[word[2]] != slots[word[2]] ? slots[word[2]] : slots[word[3]]"),
    ("ABS", 3, "cpsverify_abs(slots[word[2]])"),
    ("SQRT", 3, "cpsverify_sqrt(slots[word[2]])"),
    ("EXP", 3, "cpsverify_exp(slots[word[2]])"),
    ("LOG", 3, "cpsverify_log(slots[word[2]])"),
    ("SIN", 3, "cpsverify_sin(slots[word[2]], 0)"),
    ("COS", 3, "cpsverify_sin(slots[word[2]], 1)"),
    ("ATAN", 3, "cpsverify_atan(slots[word[2]])"),
] if operation in tables.operations %}
        case CPSVERIFY_OP_{{ operation }}:
            slots[word[1]] = {{ expression }};
            word += {{ length }};
            break;
{% endfor %}
{% for operation, operator in [("LESS", "<"), ("AT_MOST", "<="), ("EQUAL", "==")] if operation in tables.operations %}
        case CPSVERIFY_OP_{{ operation }}:
            word = slots[word[1]] {{ operator }} slots[word[2]] ? word + 3 : alternative > word ? alternative : end;
            break;
{% endfor %}
{% if "NOT_NEGATIVE" in tables.operations %}
        case CPSVERIFY_OP_NOT_NEGATIVE: {
            const double error = slots[word[1]], value = slots[word[2]];
            const bool holds = value > error || (value >= -error &&
                cpsverify_is_zero(slots, error, 2.0 * cpsverify_constants[word[3]], word + 5, word[4]));
            word = holds ? word + 5 + word[4] : alternative > word ? alternative : end;
            break;
        }
{% endif %}
        default:
            return false;
        }
    }
    return false;
}

/* Returns the verdict of the first proof whose conditions all hold at the instance. Each is evaluated at most once.
 * `skipped_verdicts` has a bit for each verdict whose proofs are passed over. */
static unsigned cpsverify_find_verdict(cpsverify_machine *machine, size_t obligation, unsigned skipped_verdicts)
{
    uint32_t known_true[{{ (tables.max_condition_count + 31) // 32 }}] = {0}, known_false[{{ (tables.max_condition_count + 31) // 32 }}] = {0};
    const cpsverify_offset *const segments = cpsverify_conditions + cpsverify_obligations[obligation].first_condition;
    for (size_t dimension = 0; dimension < CPSVERIFY_INDEX_COUNT; ++dimension) {
        machine->slots[dimension] = machine->index[dimension];
    }
    for (size_t rank = 0; rank < cpsverify_obligations[obligation].proof_count; ++rank) {
        const size_t proof = cpsverify_obligations[obligation].first_proof + rank;
        const uint8_t *const gaps = cpsverify_references + cpsverify_proofs[proof].first_reference;
        const size_t count = cpsverify_proofs[proof].reference_count;
        bool applies = !(skipped_verdicts >> cpsverify_proofs[proof].verdict & 1);
        cpsverify_run(machine, cpsverify_proofs[proof].segment);
        for (size_t position = 0, condition = 0; position < count && applies; ++position) {
            condition += gaps[position];
            if (gaps[position] == CPSVERIFY_MAX_GAP) {
                continue;
            }
            const uint32_t bit = (uint32_t)1 << condition % 32;
            if (!((known_true[condition / 32] | known_false[condition / 32]) & bit)) {
                (cpsverify_run(machine, segments[condition]) ? known_true : known_false)[condition / 32] |= bit;
            }
            applies = (known_true[condition / 32] & bit) != 0;
        }
        if (applies) {
            return cpsverify_proofs[proof].verdict;
        }
    }
    return CPSVERIFY_OPEN;
}
