"""The semantics of each construct. A property named `ok...` holds, and one named `bad...` does not."""

from fractions import Fraction

import pytest

from cpsverify.readers.lustre import read_lustre

COUNT_NODE = "node count(step: int) returns (n: int); let n = step + (0 -> pre n); tel\n"

PROGRAMS = {
    "arithmetic": """
        node main(x: int; r: real) returns ();
        let
          check "ok euclid" (-7) div 2 = -4 and (-7) mod 2 = 1 and 7 div -2 = -3 and 7 mod -2 = 1;
          check "ok precedence" 1 + 2 * 3 = 7 and 8 - 2 - 1 = 5 and (not true or true);
          check "ok right to left" false => false => false;
          check "ok exact" 0.1 + 0.2 = 0.3 and 1.5e2 = 150. and 0x1F = 31 and 0x1.8p-1 = 0.75;
          check "ok casts" int(-0.5) = -1 and real(x) - 0.5 < real x and floor(r) = int r;
          check "ok else has lowest precedence" (if true then 1 else 2 + 3) = 1;
          check "ok same quotient" 5 div x = 5 div x;
          check "bad division by zero" x = 0 => 5 div x = 0;
          check "ok at most one" #(true, false, false) and not #(true, false, true);
        tel""",
    "pre": """
        node main(x: int; s: subrange [2, 4] of int) returns ();
        let
          check "bad constant" pre 3 = 3;
          check "bad independent initial values" pre x = pre x;
          check "ok later" true -> pre x = pre x;
          check "bad second instant" true -> pre pre true;
          check "bad in range" pre s >= 2 and pre s <= 4;
          check "ok later in range" true -> pre s >= 2 and pre s <= 4;
          check "ok fby" (0 fby x) = (0 -> pre x);
        tel""",
    "a callee stores a guarded argument": """
        node first(x: bool) returns (y: bool); let y = x -> pre y; tel
        node main() returns (); let check "bad" true -> first(pre true); tel""",
    "an enumeration does not restrict an integer": """
        type t = enum {A, B};
        node main() returns (e: t); let e = A -> pre A; check "bad" pre 0 < 2; check "ok" e = A; tel""",
    "data": """
        const N = M + 1; M = 2;
        type colour = enum {Red, Green}; point = struct {x, y: int}; pair = [int, bool];
        node main(c: colour; p: point; i: subrange [0, N - 1] of int; j: int)
        returns (squares: int^N; t: pair);
        let
          squares[k] = if k = 0 then 0 else squares[k - 1] + 2 * k - 1;
          t = '(p.x, true);
          check "ok enum" c = Red or c = Green;
          check "ok update" p[x := 1] = point {y = p.y; x = 1} and p{y := 2}.y = 2;
          check "ok array" squares = [0, 1, 4] and squares[i] <= 4 and (7^N)[i := 0][i] = 0;
          check "ok guarded index" 0 <= j and j < N ==> squares[j] <= 4;
          check "ok tuple" t[1] and t.%0 = p.x;
          check "ok all" forall (k: subrange [1, N - 1] of int) squares[k] > squares[k - 1];
          check "bad some" exists (k: subrange [0, N - 1] of int) squares[k] = 2;
        tel""",
    "constants": """
        const Free: int | Free > 3;
        function last(const n: int; a: int^n) returns (x: int); let x = a[n - 1]; tel
        node main(const k: int) returns ();
        const local = 2;
        let
          check "ok frozen" true -> k = pre k and Free = pre Free and Free > 3;
          check "bad unknown" Free = 4;
          check "ok generic" last(local, [5, 6]) = 6;
        tel""",
    "clocks": COUNT_NODE
    + """
        node main(c: bool) returns (ticks: int);
        let
          ticks = count(if c then 1 else 0);
          check "ok condact" condact(c, count(1), 0) = ticks;
          check "ok activate" (activate count every c initial default 0)(1) = ticks;
          check "ok merge" merge(c; (activate count every c)(1); ticks when not c) = ticks;
          check "ok cases" (merge c (false -> ticks when not c) (true -> count(1))) = ticks;
          check "ok restart" c => (restart count every c)(1) = 1;
          check "bad restart" (restart count every c)(1) < 3;
        tel""",
    "blocks": """
        node main(up, down: bool) returns (n, sign: int);
        let
          frame (n) n = 5;
          let if up then n = last n + 1; elsif down then n = last n - 1; fi tel
          if n < 0 then sign = -1; else sign = 1; fi
          check "ok" n = (5 -> pre n) + (if up then 1 else if down then -1 else 0);
          check "bad" sign = 1;
        tel""",
    "contracts": """
        contract positive(x: int) returns (y: int);
        let assume x > 0; mode big (require x > 9;); mode small (require not ::big;); tel
        node imported bigger(x: int) returns (y: int); con guarantee y > x; noc
        node main(x: int) returns (y: int);
        (*@contract
          var total: int = x + (0 -> pre total);
          import positive(x) returns (y);
          guarantee "ok assumed" total > 0 and y > 1;
          guarantee "ok mode" ::positive::big => y > 10;
          guarantee "bad" y = x + 1;
        *)
        let y = bigger(x); check "ok any" any {v: int | v > x} > 1; tel""",
    "comprehensions": """
        node imported noise() returns (n: int);
        node main(v: int) returns (window: int^3; grid: int^3^2);
        let
          window = (when i = 0 then v else (0 -> pre window[i - 1]) foreach i)^3;
          grid = (10 * row + column foreach row, column)^3^2;
          check "ok delay" window[2] = (0 -> pre (0 -> pre v));
          check "ok sizes" grid = [[0, 1, 2], [10, 11, 12]] and grid = (10 * i + j foreach i < 2, j < 3);
          check "ok shared call" ((noise() foreach i < 2) = [0, 1]) = false;
          check "bad" window[1] = v;
        tel""",
    "restart": COUNT_NODE
    + """
        node main(r, c: bool) returns (n, m: int);
        let
          restart n = 1 -> pre n + 1; every r end
          m = restart (when c then count(1) else 0) every r;
          check "ok same" n = (restart count(1) every r);
          check "ok inactive branch" true -> (pre (r and not c) and c => m = 1);
          check "bad" n < 3;
        tel""",
    "lazy blocks": """
        node main(a, b: bool) returns (n, ticks, k: int);
        let
          when a then n = 1 -> pre n + 1; else n = 0; end
          ticks = (if a then 1 else 0) + (0 -> pre ticks);
          cond | a: k = 1; | b: k = 2; otherwise: k = 3; end
          check "ok own clock" a => n = ticks;
          check "ok first case" (k = 2) = (b and not a);
          check "bad" n < 2;
        tel""",
    "uninterpreted functions": """
        function imported f(x: int; b: bool) returns (y: int); con guarantee y > x; noc
        function g(x: int) returns (y: subrange [0, 3] of int);
        function pick(x: int) returns (y: int); let y = choose {v: int | v > x}; tel
        node main(x, z: int) returns ();
        let
          check "ok congruent" x = z => f(x, true) = f(z, true) and pick(x) = pick(z);
          check "ok over time" true -> (x = pre x => g(x) = pre g(x));
          check "ok contract" f(x, true) > x and g(x) <= 3;
          check "bad other argument" f(x, true) = f(x, false);
        tel""",
    "quantifiers": """
        type index = subtype {i: int | 0 <= i and i < 3};
        node main(n: subrange [0, 3] of int; x: int) returns (a: int^3);
        let
          a = [x, x + 1, x + 2];
          check "ok sorted" forall (i, j: int) 0 <= i and i < j and j < 3 => a[i] < a[j];
          check "ok last" exists (i: int) i + 1 <= 3 and not (i < 0) and a[i] = x + 2;
          check "ok variable bound" (exists (i: index) i < n) = (n > 0);
          check "ok unbounded" forall (i: int) (true -> (i > pre x => i >= pre a[1]));
          check "bad unbounded" forall (i: int) i > x => i > a[1];
          check "bad last" forall (i: int | 0 <= i and i <= 2) a[i] < x + 2;
        tel""",
    "machine integers": """
        node main(x: uint8; s: sint<4>) returns (n: uint<3>);
        let
          n = (uint@<3> 6) -> pre n + (uint@<3> 1);
          check "bad wraps" n <> (uint@<3> 0);
          check "bad overflow" x + (uint8 1) > x;
          check "ok range" int(s) >= -8 and int(x) <= 255;
          check "ok bits" (x && (uint8 15)) = uint8(x[3:0]) and x[7:4] ++ x[3:0] = x;
        tel""",
    "type parameters": """
        type pair<T> = struct {left, right: T};
        node delay<T>(x: T) returns (y: T); let y = x -> pre x; tel
        function swap<T>(p: pair<T>) returns (q: pair<T>); let q = pair {left = p.right; right = p.left}; tel
        node main(p: pair<real>; b: bool) returns ();
        let
          check "ok inferred" swap(swap(p)) = p;
          check "ok explicit" true -> delay@<bool>(b) = pre b;
          check "bad" delay(p) = p;
        tel""",
    "older contracts": """
        node sine(x: real) returns (y: real); let assert -1.0 <= y and y <= 1.0; tel
        node main(x: real) returns (y: real);
        (*@contract var big = x > 9.0; guarantee "ok" big => y > 8.0; guarantee "bad" big => y > 9.0; *)
        let y = x + sine(x); tel""",
    "names that Kind 2 has since reserved": """
        node main(mode, from: bool) returns (check, frame: bool);
        let check = mode; frame = from; --%PROPERTY "ok" check = mode and frame = from;
        tel""",
}


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_construct_semantics(text, get_verdicts):
    actual = get_verdicts(text)
    assert len([name for name in actual if name.startswith(("ok", "bad"))]) == text.count('"') // 2
    assert actual == {name: "unsafe" if name.startswith("bad") else "safe" for name in actual}


def test_callee_assumptions_and_subranges_are_obligations(get_verdicts):
    text = """
    node half(x: int; s: subrange [0, 9] of int) returns (y: subrange [0, *] of int);
    con assume x >= 0; guarantee y <= x; noc
    let y = x div 2; tel
    node main(x: int) returns (y: int); let y = half(x, 3); tel"""
    assert get_verdicts(text) == {
        "half~0.y in range": "unsafe",
        "half~0.assume x >= 0": "unsafe",
        "half~0.y <= x": "safe",
    }


def test_trace_includes_called_nodes(read_program, check_program):
    system = read_program(
        "type t = enum {Off, On};"
        + COUNT_NODE
        + "node main(e: t; r: real) returns (); let check count(2) < 4 or e = Off or 3.0 * r <> 1.0; tel"
    )
    (result,) = check_program(system).values()
    assert result.trace[-1].values == {"e": "On", "r": Fraction(1, 3), "count~0.step": 2, "count~0.n": 4}
    assert (system.signals["count~0.n"].scope, system.signals["count~0.n"].role) == ("count~0", "output")


TWO_NODES = """
node a() returns (); let assert true -> false; check "p" true; {} tel
node b() returns (); let check "p" true -> false; tel
node unused(x: int) returns (y: int); let y = x; tel"""


def test_main_node_selection(read_program, get_verdicts):
    assert get_verdicts(TWO_NODES.format("")) == {"a.p": "blocked", "b.p": "unsafe"}
    assert get_verdicts(TWO_NODES.format("--%MAIN;")) == {"p": "blocked"}
    assert get_verdicts(read_program(TWO_NODES.format("--%MAIN;"), main="b")) == {"p": "unsafe"}


def test_reachability(check_program):
    results = check_program(
        COUNT_NODE
        + """node main() returns (n: int);
        let n = count(1); check reachable "yes" n = 3 at 2; check reachable "no" n = 3 within 1;
        check "if" n = 7 provided n < 0; tel"""
    )
    actual = {name: str(result.verdict) for name, result in results.items()}
    assert actual == {"yes": "safe", "no": "unsafe", "if": "safe", "if applies": "unsafe"}
    assert len(results["yes"].witness) == 3


def test_included_file_is_read_once_and_hashed(tmp_path):
    (main := tmp_path / "main.lus").write_text('include "lib.lus" node main() returns (n: int); let n = count(1); tel')
    digests = set()
    for comment in ("", "-- changed"):
        (tmp_path / "lib.lus").write_text(f'include "main.lus"\n{COUNT_NODE}{comment}')
        digests.add(read_lustre(main).digest)
    assert len(digests) == 2
