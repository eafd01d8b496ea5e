"""Runs NuSMV's usual commands on one file. It is for the Python 3.6 that has the pynusmv wheel.

Usage: nusmv_peer.py FILE [states]. The last line printed is the CPU time of NuSMV alone, without start-up.
"""

import sys
import time

from pynusmv.init import init_nusmv
from pynusmv_lower_interface.nusmv.cmd.cmd import Cmd_SecureCommandExecute

CHECKS = ["check_ctlspec", "check_ltlspec", "check_pslspec", "check_invar"]


def main():
    init_nusmv()
    start = time.process_time()
    commands = ["unset parser_is_lax", "unset use_coi_size_sorting", f'read_model -i "{sys.argv[1]}"', "go"]
    commands += ["print_reachable_states"] if "states" in sys.argv[2:] else []
    failed = any(Cmd_SecureCommandExecute(command) for command in commands + CHECKS)
    Cmd_SecureCommandExecute(f"echo seconds {time.process_time() - start}")
    sys.exit(2 if failed else 0)


if __name__ == "__main__":
    main()
