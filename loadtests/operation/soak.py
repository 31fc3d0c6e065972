"""The default models under the mixed scenario for a long time: does the memory grow?"""

import argparse
import statistics
import time
from collections import Counter

from attendant.service.serve.network import free_ports
from loadtests.mixed.scenarios import asks
from loadtests.server import ATTENDANT, running
from loadtests.traffic import meanwhile

SAMPLES_A_MINUTE = 6
COMPARED_MINUTES = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20, help="after the warm-up; default: 20")
    parser.add_argument("--warm-up", type=int, default=2, metavar="MINUTES", help="default: 2")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--config", help="default: the defaults")
    args = parser.parse_args()
    command = [ATTENDANT, "serve", *(("--config", args.config) if args.config else ())]
    minutes = []
    with (
        running(command, free_ports(1)[0]) as server,
        meanwhile(server.url, asks("mixed"), args.clients) as outcomes,
    ):
        for minute in range(args.warm_up + args.minutes):
            samples = []
            for _ in range(SAMPLES_A_MINUTE):
                time.sleep(60 / SAMPLES_A_MINUTE)
                samples.append(server.memory_mb())
            minutes.append(statistics.fmean(samples))
            print(f"Minute {minute + 1}: {minutes[-1]:.0f} MB, {len(outcomes)} answers", flush=True)
    first = statistics.fmean(minutes[args.warm_up :][:COMPARED_MINUTES])
    last = statistics.fmean(minutes[-COMPARED_MINUTES:])
    print(f"From {first:.0f} MB to {last:.0f} MB: {last / first - 1:+.1%}")
    failed = Counter((each.ask.name, each.status) for each in outcomes if not each.is_whole)
    print(f"Of {len(outcomes)} requests, these failed: {dict(failed)}")


if __name__ == "__main__":
    main()
