"""Families of Esterel programs of any size, as text. Each has an output BUG that it never emits."""


def _format_indexed_names(stem, count):
    return ", ".join(f"{stem}{index}" for index in range(count))


def generate_arbiter(station_count):
    """A token ring with a static cycle through every station. BUG: two grants at once."""
    runs = "\n||\n".join(
        f"run Station [signal R{i} / Request, G{i} / Granted, T{i} / Token, "
        f"T{(i + 1) % station_count} / NextToken, P{i} / Passed, P{(i + 1) % station_count} / Pass]"
        for i in range(station_count)
    )
    conflicts = "\nor ".join(
        f"(G{i} and ({' or '.join(f'G{j}' for j in range(i + 1, station_count))}))" for i in range(station_count - 1)
    )
    return f"""module Ring:
input {_format_indexed_names("R", station_count)};
output {_format_indexed_names("G", station_count)}, BUG;
signal {_format_indexed_names("T", station_count)}, {_format_indexed_names("P", station_count)} in
emit T0 || {runs} || loop present [{conflicts}] then emit BUG end; pause end
end signal
end module

module Station:
input Request, Token, Passed;
output Granted, NextToken, Pass;
loop present [Token or Passed] then present Request then emit Granted else emit Pass end end; pause end
||
loop present Token then pause; emit NextToken else pause end end
end module
"""


def generate_sequencer(depth, input_count=24):
    """Steps that each wait for an input, so the last is `depth` instants deep. BUG: it ends as it starts."""
    steps = ";\n".join(
        f"await [I{step % input_count} and not I{(step * 7 + 1) % input_count}]; emit O{step % 8}"
        for step in range(depth - 1)
    )
    return f"""module Sequencer:
input {_format_indexed_names("I", input_count)}, Reset;
output {_format_indexed_names("O", 8)}, Start, Done, BUG;
loop emit Start; {steps}; emit Done each Reset
||
loop present [Start and Done] then emit BUG end; pause end
end module
"""


def generate_workshop(machine_count):
    """Machines that cycle side by side and share one crane. BUG: two hold the crane at once."""
    runs = "\n||\n".join(
        f"run Machine [signal Job{i} / Job, Stop{i} / Stop, Want{i} / Want, Grant{i} / Grant, Hold{i} / Hold]"
        for i in range(machine_count)
    )
    grant_cases = " ".join(f"case Want{i} do emit Grant{i}" for i in range(machine_count))
    is_held = " or ".join(f"Hold{i}" for i in range(machine_count))
    return f"""module Workshop:
input {_format_indexed_names("Job", machine_count)}, {_format_indexed_names("Stop", machine_count)}, Moved;
output {_format_indexed_names("Hold", machine_count)}, BUG;
signal {_format_indexed_names("Want", machine_count)}, {_format_indexed_names("Grant", machine_count)} in
{runs}
|| loop present [not ({is_held})] then present {grant_cases} end end; pause end
|| loop present [Hold0 and Hold1] then emit BUG end; pause end
end signal
end module

module Machine:
input Job, Stop, Grant, Moved;
output Want, Hold;
loop
  await Job;
  await 2 Job;
  weak abort sustain Want when Grant;
  pause;
  abort sustain Hold when Moved;
  await Stop
end loop
end module
"""
