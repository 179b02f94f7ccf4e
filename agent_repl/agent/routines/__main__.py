"""What the system's scheduler starts each minute, with the home. It prints only its own faults.

With a routine's number and `due` or `now` after the home, it is the process of one run.
"""

import sys
from pathlib import Path

from agent_repl.agent.routines.saved import SavedRoutines
from agent_repl.errors import Failure

if __name__ == "__main__":
    home, *one = sys.argv[1:]
    try:
        if one:
            from agent_repl.agent.routines.running import run_routine

            run_routine(Path(home), int(one[0]), only_if_due=one[1] == "due")
        else:
            SavedRoutines(Path(home)).run()
    except Failure as error:
        sys.exit(f"agent-repl: {error}")
