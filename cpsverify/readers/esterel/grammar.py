"""The grammar of Esterel v5, old syntax included."""

GRAMMAR = r"""
start: module+
module: "module" NAME ":" declarations statement ("end" "module"? | ".")
declarations: (interface | relations | types | constants | functions | procedures)*
interface: (INPUT | OUTPUT | INPUTOUTPUT | SENSOR) signals ";"
types: "type" NAME ("," NAME)* ";"
constants: "constant" constant_group ("," constant_group)* ";"
constant_group: constant ("," constant)* ":" NAME -> typed_names
constant: NAME ["=" expression] -> items
functions: "function" function ("," function)* ";"
function: NAME name_list ":" NAME -> items
procedures: "procedure" procedure ("," procedure)* ";"
procedure: NAME name_list name_list -> items
name_list: "(" (NAME ("," NAME)*)? ")" -> items
relations: "relation" relation ("," relation)* ";"
relation: NAME ("#" NAME)+ -> exclusion
    | NAME "=>" NAME -> implication
signals: signal ("," signal)*
?signal: NAME
    | NAME [":=" expression] ":" channel_type -> valued_signal
    | NAME "(" channel_type ")" -> legacy_valued_signal
channel_type: NAME -> single_type
    | "combine" NAME "with" (NAME | PLUS | TIMES | AND | OR) -> items
variable_group: variable ("," variable)* ":" NAME -> typed_names
variable: NAME [":=" expression] -> items

statement: sequence ("||" sequence)*
sequence: atom (";" atom)* ";"?
?atom: "[" statement "]"
    | "nothing" -> nothing
    | PAUSE -> pause
    | HALT -> halt
    | "emit" NAME ["(" expression ")"] -> emit
    | "sustain" NAME ["(" expression ")"] -> sustain
    | "exit" NAME ["(" expression ")"] -> exit
    | NAME ":=" expression -> assign
    | "call" NAME name_list arguments -> call
    | "var" variable_group ("," variable_group)* "in" statement "end" "var"? -> variables
    | "if" conditions ["else" statement] "end" "if"? -> present
    | "present" branches ["else" statement] "end" "present"? -> present
    | LOOP statement "end" "loop"? -> loop
    | LOOP statement "each" delay -> loop_each
    | [POSITIVE] REPEAT expression "times" statement "end" "repeat"? -> repeat
    | "await" await_cases -> await_
    | "abort" statement "when" abort_cases -> abort
    | "weak" "abort" statement "when" abort_cases -> weak_abort
    | "every" delay "do" statement "end" "every"? -> every
    | "suspend" statement "when" [IMMEDIATE] test -> suspend
    | "trap" signals "in" statement handler* "end" "trap"? -> trap
    | "signal" signals "in" statement "end" "signal"? -> local
    | ("run" | "copymodule") [NAME "/"] NAME ("[" renamings (";" renamings)* "]")? -> run
    | "do" statement "watching" delay ["timeout" statement "end" "timeout"?] -> watching
    | "do" statement "upto" delay -> upto
branches: test ["then" statement] -> cases
    | ("case" test ["do" statement])+ -> cases
conditions: condition ["then" statement] ("elsif" condition ["then" statement])* -> cases
condition: expression
await_cases: delay ["do" statement "end" "await"?] -> cases
    | ("case" delay ["do" statement])+ "end" "await"? -> cases
abort_cases: delay ["do" statement "end" ("weak"? "abort")?] -> cases
    | ("case" delay ["do" statement])+ "end" ("weak"? "abort")? -> cases
handler: "handle" exited "do" statement
renamings: "signal" NAME "/" NAME ("," NAME "/" NAME)*
    | CONSTANT signed "/" NAME ("," signed "/" NAME)* -> data_renamings
    | (TYPE | FUNCTION | PROCEDURE) actual "/" NAME ("," actual "/" NAME)* -> data_renamings
actual: (NAME | PLUS | MINUS | TIMES | DIVIDE | MOD | EQUAL | COMPARISON | AND | OR | NOT) -> reference
delay: IMMEDIATE test -> immediate_delay
    | expression [test]

?expression: and_expression | expression OR and_expression -> binary
?and_expression: not_expression | and_expression AND not_expression -> binary
?not_expression: comparison | NOT not_expression -> unary
?comparison: sum | comparison (EQUAL | COMPARISON) sum -> binary
?sum: product | sum (PLUS | MINUS) product -> binary
?product: signed | product (TIMES | DIVIDE | MOD) signed -> binary
?signed: primary | MINUS signed -> unary
?primary: "(" expression ")"
    | NUMBER -> number
    | REAL -> real
    | (TRUE | FALSE) -> boolean
    | STRING -> string
    | NAME -> reference
    | NAME arguments -> application
    | "?" NAME -> value
    | "??" NAME -> trap_value
    | "pre" "(" "?" NAME ")" -> previous_value
    | "pre" "(" NAME ")" -> previous_status
    | "[" test "]" -> bracketed_test
arguments: "(" (expression ("," expression)*)? ")" -> items

test: conjunction ("or" conjunction)* -> any_of
conjunction: literal ("and" literal)* -> all_of
?literal: NAME | "(" test ")" | "[" test "]"
    | "not" literal -> negation
    | "pre" "(" NAME ")" -> pre
exited: all_exited ("or" all_exited)* -> any_of
all_exited: one_exited ("and" one_exited)* -> all_of
?one_exited: "(" exited ")" | "[" exited "]"
    | NAME -> was_exited
    | "not" one_exited -> negation

INPUT: "input"
OUTPUT: "output"
INPUTOUTPUT: "inputoutput"
PAUSE: "pause"
HALT: "halt"
LOOP: "loop"
POSITIVE: "positive"
REPEAT: "repeat"
IMMEDIATE: "immediate"
NAME: /[A-Za-z_][A-Za-z0-9_]*/
NUMBER: /[0-9]+/
REAL.2: /(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)[fF]?/
STRING: /"([^"\n]|"{2})*"/
COMPARISON: /<>|<=?|>=?/
SENSOR: "sensor"
CONSTANT: "constant"
TYPE: "type"
FUNCTION: "function"
PROCEDURE: "procedure"
TRUE: "true"
FALSE: "false"
AND: "and"
OR: "or"
NOT: "not"
MOD: "mod"
EQUAL: "="
PLUS: "+"
MINUS: "-"
DIVIDE: "/"
TIMES: "*"
%ignore /\s+/
%ignore /%\{[\s\S]*?\}%/
%ignore /%(?!\{)[^\n]*/
"""
