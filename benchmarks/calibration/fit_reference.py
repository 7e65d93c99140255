"""Fit the `reference` profile to the measured loads.

python fit_reference.py            fit to all loads and write the profile
python fit_reference.py --folds 3  fit without each third of the loads in turn, and score that third
"""

import argparse
import json
from pathlib import Path

from rabbitsim.calibration import fit, load_scenario_for, measured_figures, predict
from rabbitsim.calibration.loads import agree
from rabbitsim.profiles import load_profile

HERE = Path(__file__).parent
PROFILE = HERE.parents[1] / "sim" / "rabbitsim" / "profiles" / "reference.yaml"


def read(name):
    return [json.loads(line) for line in (HERE / name).read_text(encoding="utf-8").splitlines()]


def score(measurements, profile):
    """Whether each figure holds, with the load simulated at full size."""
    for measurement in measurements:
        predicted = predict(load_scenario_for(measurement["load"]), profile)
        for figure, real in measured_figures(measurement).items():
            holds = agree(figure, predicted[figure], real)
            verdict = "" if holds else "MISS"
            print(
                f"{measurement['name']:34}{figure:18}real {real:9.3f}  predicted {predicted[figure]:9.3f}  {verdict}"
            )
            yield holds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folds", type=int)
    folds = parser.parse_args().folds
    loads, start = read("loads.jsonl"), load_profile(HERE / "start.yaml")
    if folds:
        held = []
        for fold in range(folds):
            unseen = loads[fold::folds]
            held += score(unseen, fit([load for load in loads if load not in unseen], start))
    else:
        profile = fit(loads, start, most_messages=100_000)
        # These loads are all persistent. On another node a transient write cost 0.9 of a persistent one.
        transient = {"classic.transient_write_us": round(0.9 * profile.parameters()["classic.write_us"], 1)}
        print("Not fitted to these loads:", ", ".join(profile.from_reference))
        profile.changed(transient, from_reference=[]).save(PROFILE)
        held = list(score(loads, load_profile(PROFILE)))
    print(f"{sum(held)} of {len(held)} figures within tolerance")


if __name__ == "__main__":
    main()
